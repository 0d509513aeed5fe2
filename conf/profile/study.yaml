# @package _global_
# The search of the CIFAR-10 study in docs/proof.md. A short rung favours large strides and
# asymmetric filters, which lose in long trainings, so the space leaves them out. At stride 2,
# separable convolutions add no accuracy, and train more slowly on a CPU.
defaults:
  - override /init: scratch

space:
  stem:
    stride: 2
    form: conv_pool
  stages:
    factorization: [3x3, one_3x3, 5x5]
budget:
  flops: 5M
recipe:
  epochs: 2
search:
  minutes: 8
baselines: []
