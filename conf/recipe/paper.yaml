# As Inception-v3 was trained, for 100 epochs of ImageNet. It is slow to get going.
optimizer: rmsprop
start: random
batch_size: 32
learning_rate: 0.045
decay: steps
momentum: 0.9
weight_decay: 0.00004
warmup: 0
label_smoothing: 0.1
smooth_toward: classes
dropout: 0.2
auxiliary: bn
auxiliary_weight: 0.4
