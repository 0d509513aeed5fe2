# SGD with Nesterov momentum.
optimizer: sgd
start: random
batch_size: 128
learning_rate: 0.15
momentum: 0.9
weight_decay: 0.0005
warmup: 0.25
label_smoothing: 0.1
