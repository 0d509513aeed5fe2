# Muon for the convolutions and Adam for the rest, from a nearly linear network.
optimizer: muon
start: linear
batch_size: 128
learning_rate: 0.015
adam_rate: 0.015
momentum: 0.75
weight_decay: 0.08
warmup: 0.08
label_smoothing: 0.1
