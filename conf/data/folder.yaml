# Chosen by data.path= or data.hub=.
# Mirroring can change a label and shifting can hide a defect, so only a search, which tries them,
# turns them on.
name: folder
flip: auto
vflip: auto
shift: auto
