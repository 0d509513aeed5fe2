# Networks of mobile modules. A value fixes a knob, a list gives its choices and {low, high} its
# interval. The number of stages follows the stem's grid, unless stem.stages sets it.
family: inception_mobile

stem:
  stride: [2, 4]
  resolution: [1.0, 0.75]
  width: &width {low: 0.6, high: 1.6, log: true}

stages:
  depth: {low: 1, high: 4, log: true}
  widening: &widening {low: 2, high: 6, log: true}
  # The branches' shares of the channels, beside a share of 1 for the 3x3.
  identity: [0.0, 0.5]
  large: [0.0, 1.0]
  band: [0.0, 1.0]
  n: [5, 7]
  gate: [true, false]
  activation: [relu, hard_swish]
  scale: {low: 0.1, high: 1, log: true}

reductions:
  width: *width
  widening: *widening
  large: [0.0, 1.0]
  split: [1.0, 0.75, 0.5]
