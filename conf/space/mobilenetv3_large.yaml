# The relatives of MobileNetV3-Large.
defaults: [_mobile, _self_]
family: mobilenetv3_large

reductions:
  split: [1.0, 0.75, 0.5]
