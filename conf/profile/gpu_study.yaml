# @package _global_
# The CIFAR-10 study of docs/proof.md, at the length that one GPU allows.
defaults:
  - override /init: scratch

space:
  stem:
    form: [published, conv_pool]
    separable: [false, true]
  stages:
    separable: [false, true]
  reductions:
    separable: [false, true]
budget:
  flops: 5M
recipe:
  epochs: 100
search:
  trials: 200
  rungs: [0.02, 0.1]
compare:
  seeds: 5
  budgets: [5M]
  rates: [0.5, 1, 2]
baselines: [inception_v3@20M, inception_v4@20M, timm:fasternet_t0]
