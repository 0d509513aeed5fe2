name: fashion_subset
flip: true
shift: 0
