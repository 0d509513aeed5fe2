"""Milliseconds that the exported graph takes for one image, in ONNX Runtime on one CPU thread."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from numpy.typing import NDArray

from nas.errors import UserError
from nas.exports.onnx_graph import to_onnx
from nas.exports.runtime import runner
from nas.network.plain import Network, build
from search_spaces import AnyArchitecture, TimmModel
from search_spaces.cost import image_shape

_clock = time.thread_time  # which leaves out the waits for a core
_ROUNDS = 7
_SECONDS_A_ROUND = 0.01
_QUANTILE = 0.1  # other programs only ever add time


def measure(architectures: Sequence[AnyArchitecture]) -> list[float | None]:
    """The networks take turns, so that a slow spell of the machine falls on all of them.

    A timm model that has no ONNX form gets None, and a message.
    """
    calls = {}
    for index, architecture in enumerate(architectures):
        try:
            calls[index] = _prepare(architecture)
        except UserError as error:
            if not isinstance(architecture, TimmModel):
                raise
            print(f"timm's {architecture.model} has no latency: {error}", file=sys.stderr)
    found = dict(zip(calls, _in_turns(list(calls.values()), _ROUNDS), strict=True))
    return [found.get(index) for index in range(len(architectures))]


def estimate(architecture: AnyArchitecture) -> float:
    """One round of `measure`: quick enough for every candidate of a search."""
    return _in_turns([_prepare(architecture)], rounds=1)[0]


def of_files(files: Mapping[str, bytes], image: NDArray[np.float32]) -> dict[str, float]:
    """As `measure`, for ONNX files by their names and a batch of one image."""
    calls = [_ready(content, image) for content in files.values()]
    return dict(zip(files, _in_turns(calls, _ROUNDS), strict=True))


def _in_turns(calls: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """The milliseconds that each call takes."""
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


@lru_cache(maxsize=2)  # a narrowing times its start beside each network on the way
def _prepare(architecture: AnyArchitecture) -> Callable[[], object]:
    """A call that runs the network's graph, with made-up weights, on one image."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        content = to_onnx(_with_usual_activations(build(architecture)))
        image = torch.randn(1, *image_shape(architecture))
    return _ready(content, image.numpy())


def _ready(content: bytes, image: NDArray[np.float32]) -> Callable[[], object]:
    call = partial(runner(content, threads=1), image)
    call()  # the runtime plans its memory in the first call
    return call


@torch.no_grad()
def _with_usual_activations(network: Network) -> Network:
    """A new network's activations fade with depth, into the denormal numbers that slow a CPU down.

    Biases keep them near 1. They also keep the runtime from dropping or sharing those of zero.
    """
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            parameter.uniform_()
    return network
