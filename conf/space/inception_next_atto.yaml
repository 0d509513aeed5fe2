# The relatives of InceptionNeXt-Atto.
defaults: [_mobile, _self_]
family: inception_next_atto

stages:
  n: [5, 7, 9, 11]
