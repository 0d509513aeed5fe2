# @package _global_
init: scratch
widths: null
