# The relatives of MixNet-S.
defaults: [_mobile, _self_]
family: mixnet_s

reductions:
  split: [1.0, 0.75, 0.5]
