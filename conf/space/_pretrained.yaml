# What init=pretrained searches, in any family: the knobs that can inherit. Each stage's depth goes
# from 1 to the published one, and no layer gets wider or longer than it is in the parent.
stem:
  resolution: [1.0, 0.85, 0.7]
  width: &part {low: 0.6, high: 1.6, log: true}

stages:
  width: *part
  point: &branch {low: 0.5, high: 2, log: true}
  short: *branch
  long: *branch
  pool: *branch
  bottleneck: *part
  drop: [nothing, point, short, long, pool]
  n: [3, 5, 7]

# Around the published splits.
reduction_a:
  split: {low: 0.5, high: 0.75}
reduction_b:
  split: {low: 0.25, high: 0.55}
