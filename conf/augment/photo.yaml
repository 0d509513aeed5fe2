# @package data
# Random-resized crops of at least half the area, and changes of light. For fine-tuning.
flip: false
shift: 0
crop: 0.5
jitter: 0.3
vflip: false
