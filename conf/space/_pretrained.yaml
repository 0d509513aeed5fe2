# What init=pretrained searches in any family, beside the cost. Each trial learns the rest.
stem:
  resolution: [1.0, 0.85, 0.7]
