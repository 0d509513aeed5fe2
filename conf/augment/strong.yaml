# @package data
# Mirroring, and random-resized crops of at least 35% of the area. For long trainings.
flip: true
shift: 0
crop: 0.35
vflip: false
jitter: 0
