"""A price in milliseconds for each layer, fitted to timings of whole networks."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from search_spaces import Architecture, Conv, Depthwise
from search_spaces.channels import Channels, Removal
from search_spaces.nodes import Node, Shape
from search_spaces.rewriting import CHANNEL_STEP

Meter = Callable[[Sequence[Architecture]], list[float]]
"""Measures each network's milliseconds for one image."""

_SAMPLES = 24


class SteadyMeter:
    """Times networks beside one reference, and gives their times as when that ran fastest.

    A shared machine has spells at half its speed, and what is removed in one never comes back.
    """

    def __init__(self, meter: Meter, reference: Architecture) -> None:
        self._meter, self._reference, self._fastest = meter, reference, math.inf

    def __call__(self, trees: Sequence[Architecture]) -> list[float]:
        now, *times = self._meter([self._reference, *trees])
        self._fastest = min(self._fastest, now)
        return [time * self._fastest / now for time in times]


@dataclass(frozen=True)
class LatencyModel:
    """A layer takes a fixed time for each unit of each of its `_features`."""

    meter: Meter
    rates: list[float]

    @staticmethod
    def fit(meter: Meter, start: Architecture) -> LatencyModel:
        """Time random narrowings of this network, to the least relative error."""
        from scipy.optimize import nnls

        channels, generator = Channels(start), random.Random(0)
        trees = [start, *(_at_random(channels, generator) for _ in range(_SAMPLES))]
        totals = np.array(list(map(_totals, trees))) / np.array(meter(trees))[:, None]
        scale = totals.max(0).clip(min=1)
        return LatencyModel(meter, (nnls(totals / scale, np.ones(len(trees)))[0] / scale).tolist())

    def price(self, node: Node, shape: Shape) -> float:
        return float(np.dot(self.rates, _features(node, shape)))

    def of(self, tree: Architecture) -> float:
        return float(np.dot(self.rates, _totals(tree)))


def _features(node: Node, shape: Shape) -> list[float]:
    """Dense and depthwise multiply-adds, weights, values read and written, and the call itself."""
    output, flops, params = node.measure(shape)
    dense, depthwise = (flops if isinstance(node, kind) else 0 for kind in (Conv, Depthwise))
    return [dense, depthwise, params, math.prod(shape), math.prod(output), 1]


def _totals(tree: Architecture) -> list[float]:
    return np.sum([_features(site.node, site.shape) for site in Channels(tree).layers], 0).tolist()


def _at_random(channels: Channels, generator: random.Random) -> Architecture:
    """Narrower at one end than at the other, so that the features do not all move together."""
    first, last = generator.uniform(0.1, 1), generator.uniform(0.1, 1)
    blocks = [limb for limb in channels.limbs if limb.outputs is None and generator.random() < 0.2]
    removed: set[int] = set()
    groups = [group for group in channels.groups if group[0] not in channels.fixed]
    for index, group in enumerate(groups):
        share = (first + (last - first) * index / len(groups)) * generator.uniform(0.7, 1.3)
        removed.update(group[CHANNEL_STEP * max(1, round(share * len(group) / CHANNEL_STEP)) :])
    return channels.without(Removal(removed, {limb.path for limb in blocks}))[0]
