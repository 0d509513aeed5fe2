name: cifar10
flip: true
shift: 0.0625
