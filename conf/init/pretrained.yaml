# @package _global_
# Fine-tuning from ImageNet weights. Its default length and augmentation are in nas/starts/imagenet.py.
defaults:
  - override /recipe: finetune

init: pretrained
widths: learned
search:
  keep: 0.4
