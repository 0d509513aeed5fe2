"""Choosing what to remove: again and again, whatever is worth least for what it costs."""

from typing import NamedTuple

import numpy as np

from nas.training.narrowing.importance import Worth
from nas.training.narrowing.prices import Price, Prices, Sizes, Table
from nas.training.narrowing.schedule import Limits
from search_spaces.channels import Channels, Removal, smaller_kernel
from search_spaces.rewriting import CHANNEL_STEP

FEWEST_CHANNELS = CHANNEL_STEP
"""A group keeps this many, unless it goes with a whole limb."""
_FULL = 0.98  # of a limit; no removal goes below it while another will do
_ENOUGH = 0.95  # for this share of a budget, widths may leave their multiples
_PRICE_POWER = 0.75  # below 1, since Fisher information overrates channels that are many and cheap
LIMBS = KERNELS = True
BURDEN = 2


class _Offers(NamedTuple):
    """The networks that are one removal away."""

    sizes: Sizes
    loss: Table
    """The worth that each has lost."""
    channels: Table
    """How many channels that is spread over."""


class Chooser:
    """Narrows one network on paper."""

    def __init__(
        self,
        channels: Channels,
        worth: Worth,
        prices: dict[str, Price],
        evenly_from: Channels | None = None,
    ) -> None:
        """With `evenly_from`, every group keeps the same share of what it has in that network."""
        self._channels, self._worth = channels, worth
        self._start = None if evenly_from is None else np.array(list(map(len, evenly_from.groups)))
        self._names, self._prices = list(prices), Prices(channels, list(prices.values()))
        self._ranked = [sorted(g, key=lambda c: -worth.channels[c]) for g in self._prices.groups]
        self._kept_worth = np.zeros((len(self._ranked), max(map(len, self._ranked)) + 1))
        for row, group in zip(self._kept_worth, self._ranked, strict=True):
            # The fewer channels are left, the more of the group's signal each has to carry.
            burden = (len(group) / np.arange(1, len(group) + 1)) ** BURDEN
            row[1 : len(group) + 1] = (worth.channels[group] * burden).cumsum()
        (whole,) = self._prices.whole.widths
        is_fixed = [group[0] in channels.fixed for group in self._ranked]
        self._fewest = np.where(is_fixed, whole, np.minimum(whole, FEWEST_CHANNELS))

        limbs = channels.limbs if evenly_from is None and LIMBS else []
        self._limbs, self._paths = limbs, list(channels.sites)
        self._limb_sites = np.array([list(map(limb.holds, self._paths)) for limb in limbs], bool)
        firsts = [group[0] for group in self._ranked]
        self._limb_groups = np.array([np.isin(firsts, limb.channels) for limb in limbs], bool)
        self._limb_ends = np.array([np.isin(firsts, limb.outputs or []) for limb in limbs], bool)

    def lowest(self) -> Limits:
        """What the network costs with every group at its narrowest."""
        (costs,) = self._prices(self._prices.whole._replace(widths=self._fewest[None]))
        return dict(zip(self._names, costs, strict=True))

    def within(self, limits: Limits, *, fill: bool, multiple: int = CHANNEL_STEP) -> Removal:
        """What to remove. With `fill`, little more goes than must."""
        bounds = np.array([limits.get(name, np.inf) for name in self._names])
        sizes = self._prices.whole
        while (loads := self._prices(sizes)[0] / bounds).max() > 1:
            if (chosen := self._next(sizes, loads, bounds, fill, multiple)) is None:
                break
            sizes = chosen
        return self._removal(sizes)

    def _next(
        self, sizes: Sizes, loads: Table, bounds: Table, fill: bool, multiple: int
    ) -> Sizes | None:
        offers = self._offers(sizes, multiple)
        after = self._prices(offers.sizes) / bounds
        savings, left = (loads - after)[:, loads > 1].sum(1), after.max(1)
        useful = np.flatnonzero(savings > 0)
        if not useful.size:
            return None
        if (left[useful] >= _FULL).any():
            useful = useful[left[useful] >= _FULL]
            best = useful[self._ranks(sizes, offers, savings, useful).argmin()]
        else:
            best = useful[left[useful].argmax()]
            if fill and left[best] < _ENOUGH and multiple > 1:
                return self._next(sizes, loads, bounds, fill, multiple // 2)
        return Sizes(*(table[best, None] for table in offers.sizes))

    def _ranks(self, sizes: Sizes, offers: _Offers, savings: Table, rows: np.ndarray) -> Table:
        """The lowest goes first."""
        if self._start is not None:
            widths = offers.sizes.widths[rows]
            return -((widths + sizes.widths) / self._start).sum(1, where=widths < sizes.widths)
        count = offers.channels[rows]
        return offers.loss[rows] / count / (savings[rows] / count) ** _PRICE_POWER

    def _offers(self, sizes: Sizes, multiple: int) -> _Offers:
        (widths,), (present,), (shrunk,) = sizes
        everyone = np.arange(len(widths))
        worth = self._kept_worth[everyone, widths.astype(int)]
        lower = np.maximum((widths - 1) // multiple * multiple, np.minimum(widths, self._fewest))
        rows = [
            (
                np.where(everyone == group, lower, widths),
                present,
                shrunk,
                worth[group] - self._kept_worth[group, int(lower[group])],
                widths[group] - lower[group],
            )
            for group in np.flatnonzero(lower < widths)
        ]
        for limb, sites, groups, ends in zip(
            self._limbs, self._limb_sites, self._limb_groups, self._limb_ends, strict=True
        ):
            if (present * sites).any():
                loss = (
                    LIMBS * self._worth.blocks[limb.path] if limb.outputs is None else worth @ ends
                )
                rows.append(
                    (widths * ~groups, present * ~sites, shrunk, loss, max(1, widths @ groups))
                )
        if self._start is None and KERNELS:
            for place, path in enumerate(self._paths):
                if path in self._worth.rims and present[place] and not shrunk[place]:
                    smaller = shrunk.copy()
                    smaller[place] = 1
                    count = len(self._channels.sites[path].outputs)
                    rows.append((widths, present, smaller, KERNELS * self._worth.rims[path], count))
        if not rows:
            rows = [(widths, present, shrunk, 0, 1)]
        *tables, loss, channels = map(np.array, zip(*rows, strict=True))
        return _Offers(Sizes(*tables), loss, channels)

    def _removal(self, sizes: Sizes) -> Removal:
        (widths,), (present,), (shrunk,) = sizes
        kept = zip(self._ranked, widths.astype(int), strict=True)
        limbs = zip(self._limbs, self._limb_sites, self._limb_groups, strict=True)
        sites = zip(self._channels.sites.values(), shrunk, strict=True)
        return Removal(
            {channel for group, width in kept for channel in group[width:]},
            {limb.path for limb, own, groups in limbs if present @ own + widths @ groups == 0},
            {site.path: k for site, is_on in sites if is_on and (k := smaller_kernel(site.node))},
        )
