# For ImageNet weights.
optimizer: adam
start: random
batch_size: 32
learning_rate: 0.0015
adam_rate: 0.0015
momentum: 0.9
weight_decay: 0.02
warmup: 0.1
label_smoothing: 0.1
dropout: 0.3
small_crops: true
