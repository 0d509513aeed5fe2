# The relatives of EfficientNet-B0.
defaults: [_mobile, _self_]
family: efficientnet_b0

reductions:
  split: [1.0, 0.75, 0.5]
