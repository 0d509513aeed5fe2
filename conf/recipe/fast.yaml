# Muon for the convolutions, Adam for the rest.
optimizer: muon
batch_size: 128
learning_rate: 0.04
adam_rate: 0.01
momentum: 0.9
weight_decay: 0.03
warmup: 0.1
label_smoothing: 0.1
