"""Running ONNX files. Nothing here needs torch, which takes seconds to start."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the runtime reads it on import

Runner = Callable[[NDArray[np.float32]], NDArray[Any]]

_PIXELS_A_BATCH = 2**16  # with more, activations leave the cache


def open_session(content: bytes, threads: int = 0) -> Any:
    """With one thread, all work is done by the calling one. Zero leaves that to the runtime."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads would spin, and slow down whatever runs between two calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def runner(content: bytes, threads: int = 0) -> Runner:
    """An ONNX file of one input and one output as a function, in ONNX Runtime on the CPU."""
    session = open_session(content, threads)
    name = session.get_inputs()[0].name
    return lambda images: session.run(None, {name: images})[0]


def batches(images: NDArray[Any], side: int | None = None) -> list[NDArray[Any]]:
    """Images, or the numbers of images of this `side`, in batches that suit one thread."""
    step = max(1, _PIXELS_A_BATCH // (side or images.shape[2]) ** 2)
    return [images[start : start + step] for start in range(0, len(images), step)]
