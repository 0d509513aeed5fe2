"""Settings for a process that does nothing but train."""

import ctypes
import gc
import os
import platform

import torch

# The numbers of two options of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


def dedicate_process() -> None:
    """Call before the first tensor operation."""
    # A network that is done with keeps its memory until a collection, so those must be frequent.
    gc.freeze()
    gc.set_threshold(1000)
    # Room for one network's CPU kernels. The default keeps 300 MB for networks that are gone.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "512")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "256")
    if platform.libc_ver()[0] == "glibc":
        # Keep freed activations for the next step. Handing them back to the kernel, which then
        # zeroes them again page by page, takes a quarter of a step on large images.
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, -1)
    torch.set_flush_denormal(True)  # vanishing gradients would slow a CPU down
    torch.backends.cudnn.allow_tf32 = False  # scores are promised in true fp32
