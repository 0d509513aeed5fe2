# @package data
flip: false
shift: 0
crop: 1
vflip: false
jitter: 0
