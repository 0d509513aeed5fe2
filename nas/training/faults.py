"""The errors of a training that call for something else than a plain second attempt."""

import re

# As Python, C++, torch's allocators, cuBLAS and cuDNN 8, and cuDNN 9 put it.
_NO_MEMORY = re.compile(
    "MemoryError|bad_alloc|out ?of ?memory|allocate memory|ALLOC(ATION)?_FAILED", re.IGNORECASE
)


class CaptureError(RuntimeError):
    """A step could not be captured as a CUDA graph, and this process must leave the GPU alone.

    Torch may have left its allocator and its generator in capture mode (pytorch/pytorch#180395,
    #176752).
    """


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the error, or one that it arose from, says so. Few of them have a class for it."""
    if _NO_MEMORY.search(f"{type(error).__name__}: {error}"):
        return True
    return error.__context__ is not None and is_out_of_memory(error.__context__)
