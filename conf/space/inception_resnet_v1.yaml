# The relatives of Inception-ResNet-v1. A value fixes a knob, a list gives its choices and {low, high} its
# interval. Widths multiply the published ones; the overall width is solved to fit the budget.
family: inception_resnet_v1

stem:
  stride: [2, 4, 8]
  width: {low: 0.5, high: 2, log: true}

stages:
  width: {low: 0.5, high: 2, log: true}
  point: {low: 0.5, high: 2, log: true}
  short: {low: 0.5, high: 2, log: true}
  bottleneck: {low: 0.5, high: 2, log: true}
  factorization: [5x5, 3x3, asymmetric]
  n: [3, 5, 7]
  residual: [false, true]
  scale: {low: 0.1, high: 0.3}

stage_a:
  depth: {low: 1, high: 6, log: true}
  long: {low: 0.5, high: 2, log: true}

stage_b:
  depth: {low: 1, high: 11, log: true}

stage_c:
  depth: {low: 1, high: 7, log: true}

reductions:
  split: {low: 0.25, high: 0.75}
