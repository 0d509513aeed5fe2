# The union: any part may come from any family. See the other spaces for how knobs are written.
family: inception

stem:
  module: &families
    - inception_v1
    - inception_v2
    - inception_v3
    - inception_v4
    - inception_resnet_v1
    - inception_resnet_v2
    - inception_mobile
  stride: [2, 4, 8]
  width: {low: 0.5, high: 2, log: true}

stages:
  module: *families
  drop: [nothing, point, short, long, pool]
  pooling: [published, max, average]
  bank: [false, true]
  width: {low: 0.5, high: 2, log: true}
  point: {low: 0.5, high: 2, log: true}
  short: {low: 0.5, high: 2, log: true}
  long: {low: 0.5, high: 2, log: true}
  pool: {low: 0.5, high: 2, log: true}
  bottleneck: {low: 0.5, high: 2, log: true}
  factorization: [one_3x3, 5x5, 3x3, asymmetric]
  n: [3, 5, 7]
  residual: [false, true]
  scale: {low: 0.1, high: 0.3}
  # These count only in mobile modules.
  widening: &widening {low: 2, high: 6, log: true}
  identity: [0.0, 0.5]
  large: [0.0, 1.0]
  band: [0.0, 1.0]
  gate: [true, false]
  activation: [relu, hard_swish]

stage_a:
  depth: {low: 1, high: 10, log: true}

stage_b:
  depth: {low: 1, high: 20, log: true}

stage_c:
  depth: {low: 1, high: 10, log: true}

reductions:
  module: *families
  split: {low: 0.25, high: 0.75}
  # These count only in mobile modules.
  width: {low: 0.5, high: 2, log: true}
  widening: *widening
