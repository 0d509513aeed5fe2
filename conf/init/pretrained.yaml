# @package _global_
# Fine-tuning from ImageNet weights. Its default length is in nas/starts/imagenet.py.
defaults:
  - override /recipe: finetune
  # null leaves the augmentation to the data set.
  - override /augment: null

init: pretrained
widths: learned
