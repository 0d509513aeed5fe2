# For inherited weights: the inherited statistics, and the parent as teacher.
optimizer: muon
start: random
freeze_norm: true
distill: 0.7
batch_size: 32
learning_rate: 0.002
adam_rate: 0.0004
momentum: 0.9
weight_decay: 0.01
warmup: 0.1
label_smoothing: 0.1
