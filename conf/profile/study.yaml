# @package _global_
# The search of the CIFAR-10 study in docs/benchmarks.md. Short trainings favour larger strides,
# which lose at ten epochs, so the stride is fixed.
space:
  stem:
    stride: 2
    separable: [false, true]
  stages:
    separable: [false, true]
budget:
  flops: 5M
recipe:
  epochs: 2
search:
  minutes: 12
  keep: 0.15
baselines: []
