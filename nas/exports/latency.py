"""Milliseconds that the exported graph takes for one image, in ONNX Runtime on one CPU thread."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from nas.exports.onnx_graph import runner, tree_to_onnx
from search_spaces import Architecture, Conv
from search_spaces.cost import image_shape, input_shape
from search_spaces.nodes import measure as measure_chain

# A thread's CPU time leaves out its waits for a core. On Windows it ticks too rarely.
_clock = time.perf_counter if sys.platform == "win32" else time.thread_time
_ROUNDS = 7
_SECONDS_A_ROUND = 0.01
_QUANTILE = 0.1  # other programs only ever add time


def measure(architectures: Sequence[Architecture]) -> list[float]:
    """The networks take turns, so that a slow spell of the machine falls on all of them."""
    return _in_turns(architectures, _ROUNDS)


def estimate(architecture: Architecture) -> float:
    """One round of `measure`: quick enough for every candidate of a search."""
    return _in_turns([architecture], 1)[0]


def _in_turns(architectures: Sequence[Architecture], rounds: int) -> list[float]:
    calls = [_prepare(architecture) for architecture in architectures]
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, found in zip(calls, seconds, strict=True):
            found += _round(call)
    return [1000 * float(np.quantile(found, _QUANTILE, method="lower")) for found in seconds]


def _round(call: Callable[[], object]) -> list[float]:
    """At least two calls, since the first one finds the caches cold."""
    ticks = [_clock()]
    while len(ticks) < 3 or ticks[-1] - ticks[0] < _SECONDS_A_ROUND:
        call()
        ticks.append(_clock())
    return np.diff(ticks).tolist()


def _prepare(architecture: Architecture) -> Callable[[], object]:
    generator = np.random.default_rng(0)

    def layer(outputs: int, *inputs: int) -> tuple[Tensor, Tensor]:
        # Activations stay near 1, and so clear of the denormal numbers that slow a CPU down.
        weight = generator.random((outputs, *inputs), np.float32)
        weight -= 0.5
        weight *= 3 / math.sqrt(math.prod(inputs))
        return torch.from_numpy(weight), torch.from_numpy(generator.random(outputs, np.float32))

    def weights(path: str, node: Conv, inputs: int) -> tuple[Tensor, Tensor]:
        return layer(node.channels, inputs, *node.kernel)

    shape = input_shape(architecture)
    head = layer(
        architecture.head.classes, measure_chain(architecture.blocks, shape).shape.channels
    )
    image = generator.standard_normal((1, *image_shape(architecture)), np.float32)
    call = partial(runner(tree_to_onnx(architecture, weights, head), threads=1), image)
    call()  # the runtime plans its memory in the first call
    return call
