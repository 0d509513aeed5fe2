# Chosen by data.path= or data.hub=.
# Mirroring can change a label and shifting can hide a defect, so both are off.
name: folder
flip: false
shift: 0
