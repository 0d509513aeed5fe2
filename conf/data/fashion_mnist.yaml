name: fashion_mnist
flip: true
shift: 0
