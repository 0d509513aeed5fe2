# Muon and Adam at low rates, for networks that start from trained weights.
optimizer: muon
start: random
batch_size: 32
learning_rate: 0.002
adam_rate: 0.002
momentum: 0.9
weight_decay: 0.01
warmup: 0.1
label_smoothing: 0.1
