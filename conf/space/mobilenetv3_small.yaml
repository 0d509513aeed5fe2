# The relatives of MobileNetV3-Small.
defaults: [_mobile, _self_]
family: mobilenetv3_small

reductions:
  split: [1.0, 0.75, 0.5]
