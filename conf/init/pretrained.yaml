# @package _global_
# Fine-tuning from ImageNet weights. Its default length is in nas/starts/imagenet.py.
defaults:
  - override /recipe: finetune
  - override /augment: photo

init: pretrained
widths: learned
