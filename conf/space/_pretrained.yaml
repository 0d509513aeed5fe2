# What init=pretrained searches, in any family: the knobs that can inherit. Each stage's depth goes
# from 1 to the published one, and no layer gets wider or longer than it is in the parent.
stem:
  resolution: {low: 0.7, high: 1}
  width: {low: 0.7, high: 1.6, log: true}

stages:
  width: &width {low: 0.7, high: 1.4, log: true}
  point: *width
  short: *width
  long: *width
  pool: *width
  bottleneck: *width
  drop: [nothing, point, short, long, pool]
  n: [3, 5, 7]

reductions:
  split: {low: 0.25, high: 0.7}
