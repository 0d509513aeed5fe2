# SGD with Nesterov momentum, tuned for the default length. Long trainings want less decay.
optimizer: sgd
start: random
batch_size: 128
learning_rate: 0.1
momentum: 0.9
weight_decay: 0.005
warmup: 0.25
label_smoothing: 0.1
