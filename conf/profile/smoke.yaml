# @package _global_
# Every step of a real search, too briefly for the scores to mean anything.
defaults:
  - override /init: scratch

search:
  trials: 6
recipe:
  images: 1024
  epochs: null
  batch_size: 64
