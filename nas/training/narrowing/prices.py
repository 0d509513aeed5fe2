"""What a network costs, as a function of how many channels each of its groups has."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from search_spaces import Conv
from search_spaces.channels import Channels, Site
from search_spaces.nodes import Fork, Node, Shape

Price = Callable[[Node, Shape], float]
"""Of a layer on this input. It must be linear in the inputs' count, and in the outputs'."""
Table = NDArray[np.float64]

COUNTED: dict[str, Price] = {
    "flops": lambda node, shape: node.measure(shape).flops,
    "params": lambda node, shape: node.measure(shape).params,
}


class Sizes(NamedTuple):
    """One network in each row."""

    widths: Table
    """The channels of each group."""
    present: Table
    """For each site, 1 if it is still there, or else 0."""


class Prices:
    """Prices many narrowed forms of one network at once."""

    def __init__(self, channels: Channels, prices: Sequence[Price]) -> None:
        self.groups, sites = channels.groups, list(channels.sites.values())
        self.whole = Sizes(
            np.array([[len(group) for group in self.groups]], float),
            np.ones((1, len(sites))),
        )
        firsts = [group[0] for group in self.groups]

        def counts(ends: list[list[int]]) -> Table:
            columns = [np.bincount(end, minlength=channels.count)[firsts] for end in ends]
            return np.array(columns, float).T

        self._inputs = counts([site.inputs for site in sites])
        self._outputs = counts([site.outputs for site in sites])
        self._terms = np.array([[_terms(price, site) for price in prices] for site in sites]).T

    def __call__(self, sizes: Sizes) -> Table:
        """A row for each network, with a column for each price; NaN if a layer is left empty."""
        inputs, outputs = sizes.widths @ self._inputs, sizes.widths @ self._outputs
        factors = np.stack([inputs * outputs, inputs, outputs, np.ones_like(inputs)])
        factors *= sizes.present
        totals = (factors @ self._terms.mT).sum(0)
        totals[(factors[0] < sizes.present).any(1)] = np.nan
        return totals


def _terms(price: Price, site: Site) -> list[float]:
    """The price for each pair of an input and an output, each input, each output, and the rest."""
    node = site.node
    if isinstance(node, Fork):
        return [0, 0, 0, 0]

    def at(inputs: int, outputs: int) -> float:
        sized = replace(node, channels=outputs) if isinstance(node, Conv) else node
        return price(sized, site.shape._replace(channels=inputs))

    if not isinstance(node, Conv) and site.inputs != site.outputs:  # its channels are fixed
        return [0, 0, 0, price(node, site.shape)]
    rest = at(0, 0)
    each_input, each_output = at(1, 0) - rest, at(0, 1) - rest
    return [at(1, 1) - each_input - each_output - rest, each_input, each_output, rest]
