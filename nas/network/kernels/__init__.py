"""Training operations for an x86 CPU, compiled by Numba, where torch's own are slow.

All take tensors without gaps whose channels lie last in memory, in either of two shapes:
[images, channels, height, width] or [groups, channels, height, width, images of a group].
"""
