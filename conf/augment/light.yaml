# @package data
# Mirroring, and shifts of up to a sixteenth of the side.
flip: true
shift: 0.0625
crop: 1
vflip: false
jitter: 0
