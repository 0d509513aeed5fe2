name: cifar100
flip: true
shift: 0.0625
