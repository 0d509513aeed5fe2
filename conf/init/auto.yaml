# @package _global_
# nas.search chooses one of the other two, in nas/study/starting.py.
init: auto
widths: null
