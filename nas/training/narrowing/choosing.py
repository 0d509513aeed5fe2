"""Choosing what to remove: again and again, whatever is worth least for what it costs."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from nas.training.narrowing.importance import Worth
from nas.training.narrowing.prices import Price, Prices, Sizes, Table
from nas.training.narrowing.schedule import Bounds
from search_spaces.channels import Channels, Removal
from search_spaces.rewriting import CHANNEL_STEP

FEWEST_CHANNELS = CHANNEL_STEP
"""A group keeps this many, unless it goes with a whole limb."""
_FULL = 0.98  # of a limit; no removal goes below it while another will do
_ENOUGH = 0.95  # for this share of a budget, widths may leave their multiples

# Fisher information foretells the harm of a small change only, so it is corrected three times.
# The further a network must shrink, the more it overrates the early layers, which are dear.
_PRICE_POWER, _MORE_PER_HALVING = 0.75, 0.2
# The fewer channels a group has left, the more of its signal each must carry.
_BURDEN_POWER = 4
# Losing a whole limb is no small change.
_LIMB_FACTOR = 4


class _Offers(NamedTuple):
    """The networks that are one removal away, one in each row."""

    sizes: Sizes
    loss: Table
    """The worth that each has lost."""


class Chooser:
    """Narrows one network on paper."""

    def __init__(
        self,
        channels: Channels,
        worth: Worth,
        prices: dict[str, Price],
        evenly_from: Channels | None = None,
        halvings: float = 0,
    ) -> None:
        """With `evenly_from`, every group keeps the same share of what it has in that network.

        `halvings` is how often the cost halves over the whole training.
        """
        self._price_power = _PRICE_POWER + _MORE_PER_HALVING * halvings
        self._start = None if evenly_from is None else np.array(list(map(len, evenly_from.groups)))
        self._names, self._prices = list(prices), Prices(channels, list(prices.values()))
        self._ranked = [sorted(g, key=lambda c: -worth.channels[c]) for g in self._prices.groups]
        (whole,) = self._prices.whole.widths
        is_fixed = [group[0] in channels.fixed for group in self._ranked]
        self._fewest = np.where(is_fixed, whole, np.minimum(whole, FEWEST_CHANNELS))

        # For each group and each width, the worth that is lost on the way down to it.
        self._lost = np.zeros((len(whole), int(whole.max()) + 1))
        for row, group in zip(self._lost, self._ranked, strict=True):
            burden = (len(group) / np.arange(1, len(group) + 1)) ** _BURDEN_POWER
            row[: len(group)] = (worth.channels[group] * burden)[::-1].cumsum()[::-1]

        self._limbs = limbs = channels.limbs if evenly_from is None else []
        firsts = [group[0] for group in self._ranked]
        sites = [list(map(limb.holds, channels.sites)) for limb in limbs]
        groups = [np.isin(firsts, limb.channels) for limb in limbs]
        self._limb_sites = np.array(sites, bool).reshape(-1, len(channels.sites))
        self._limb_groups = np.array(groups, bool).reshape(-1, len(firsts))
        self._limb_worth = np.array([worth.of_limb(limb) for limb in limbs])

    def within(self, limits: Bounds, *, fill: bool, multiple: int = CHANNEL_STEP) -> Removal:
        """What to remove, in whole multiples of channels. With `fill`, little more than must go."""
        bounds = np.array([limits.get(name, np.inf) for name in self._names])
        sizes = self._prices.whole
        # The products are small. On busy cores, threads that wait for each other take far longer.
        with threadpool_limits(1, "blas"):
            while (self._prices(sizes) > bounds).any():
                narrower = self._next(sizes, bounds, fill, multiple)
                if narrower is None:
                    break
                sizes = narrower
        return self._removal(sizes)

    def _next(self, sizes: Sizes, bounds: Table, fill: bool, multiple: int) -> Sizes | None:
        """The network after one more removal, if any saves something."""
        offers = self._offers(sizes, multiple)
        (before,), after = self._prices(sizes) / bounds, self._prices(offers.sizes) / bounds
        savings, loads = (before - after)[:, before > 1].sum(1), after.max(1)
        rows = np.flatnonzero(savings > 0)
        if not rows.size:
            return None
        if (loads[rows] >= _FULL).any():
            rows = rows[loads[rows] >= _FULL]
            ranks = self._ranks(sizes, offers.sizes.widths[rows], offers.loss[rows], savings[rows])
            best = rows[ranks.argmin()]
        else:
            best = rows[loads[rows].argmax()]
            if fill and loads[best] < _ENOUGH and multiple > 1:
                return self._next(sizes, bounds, fill, multiple // 2)
        return Sizes(offers.sizes.widths[best, None], offers.sizes.present[best, None])

    def _ranks(self, sizes: Sizes, widths: Table, loss: Table, savings: Table) -> Table:
        """Of offers with these widths, the lowest goes first."""
        if self._start is not None:
            return -((widths + sizes.widths) / self._start).sum(1, where=widths < sizes.widths)
        channels = (sizes.widths - widths).sum(1).clip(min=1)
        return (loss / channels) / (savings / channels) ** self._price_power

    def _offers(self, sizes: Sizes, multiple: int) -> _Offers:
        """Each group down to its next multiple, and each limb that can get no narrower."""
        (widths,), (present,) = sizes
        lower = np.maximum((widths - 1) // multiple * multiple, np.minimum(widths, self._fewest))
        groups = np.flatnonzero(lower < widths)
        narrower = np.where(groups[:, None] == np.arange(len(widths)), lower, widths)
        then, now = (self._lost[groups, width[groups].astype(int)] for width in (lower, widths))

        is_narrowest = ~(self._limb_groups & (lower < widths)).any(1)
        limbs = np.flatnonzero(is_narrowest & (self._limb_sites @ present > 0))
        return _Offers(
            Sizes(
                np.vstack([narrower, widths * ~self._limb_groups[limbs]]),
                np.vstack([np.tile(present, (len(groups), 1)), present * ~self._limb_sites[limbs]]),
            ),
            np.concatenate([then - now, _LIMB_FACTOR * self._limb_worth[limbs]]),
        )

    def _removal(self, sizes: Sizes) -> Removal:
        (widths,), (present,) = sizes
        kept = zip(self._ranked, widths.astype(int), strict=True)
        left = self._limb_sites @ present + self._limb_groups @ widths
        return Removal(
            {channel for group, width in kept for channel in group[width:]},
            {limb.path for limb, rest in zip(self._limbs, left, strict=True) if rest == 0},
        )
