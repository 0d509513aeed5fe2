# For networks that start from trained weights: low rates, and the inherited statistics.
optimizer: muon
start: random
freeze_norm: true
batch_size: 32
learning_rate: 0.001
adam_rate: 0.0002
momentum: 0.9
weight_decay: 0.01
warmup: 0.1
label_smoothing: 0.1
