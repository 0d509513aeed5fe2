"""Budgets: reading and writing amounts, and solving a network's width to fit one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation

from search_spaces.architecture import Architecture
from search_spaces.cost import Cost, cost
from search_spaces.rewriting import reconnected

# Overall widths, relative to the published network, between which a fit is sought.
NARROWEST = 1 / 512
WIDEST = 4.0

_FULL = 0.95
_FURTHER_STEPS = (1.1, 1.25, 1.5)
_UNITS = {"k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


@dataclass(frozen=True, slots=True)
class Budget:
    """Upper bounds on FLOPs and, if set, on parameters."""

    flops: int
    params: int | None = None

    def allows(self, price: Cost) -> bool:
        return price.flops <= self.flops and (self.params is None or price.params <= self.params)

    def __str__(self) -> str:
        params = "" if self.params is None else f" and {format_amount(self.params)} parameters"
        return f"{format_amount(self.flops)} FLOPs{params}"


def fit_width(
    at_width: Callable[[float], Architecture],
    budget: Budget,
    also: Callable[[Architecture], bool] = lambda _: True,
) -> Architecture | None:
    """The network at the largest width within the budget, or None if no width is.

    `also` is a further limit that a wider network cannot meet more easily.
    """
    found = _widest(at_width, budget, also)
    return None if found is None else found[0]


def fill_budget(
    at_width: Callable[[float], Architecture],
    budget: Budget,
    also: Callable[[Architecture], bool] = lambda _: True,
    *,
    insist: bool = False,
) -> Architecture | None:
    """As `fit_width`, with as many blocks as fit, from the last back, one step wider.

    In a narrow network, dozens of layers round up at the same width, which can leave a fifth of
    the budget unused. Networks that are compared at matched cost must come closer. With `insist`,
    blocks take further steps while more than a twentieth is left.
    """
    if (found := _widest(at_width, budget, also)) is None:
        return None
    best, beyond = found

    def allows(tree: Architecture) -> bool:
        return budget.allows(cost(tree)) and also(tree)

    best = _with_wider_blocks(best, at_width(beyond), allows)
    for factor in _FURTHER_STEPS if insist else ():
        flops, params = cost(best)
        if flops < _FULL * budget.flops and params < _FULL * (budget.params or math.inf):
            best = _with_wider_blocks(best, at_width(min(beyond * factor, WIDEST)), allows)
    return best


def _with_wider_blocks(
    best: Architecture, too_wide: Architecture, allows: Callable[[Architecture], bool]
) -> Architecture:
    """The network with each block, from the last back, swapped for the wider one if it fits."""
    if [len(s.blocks) for s in best.stages] != [len(s.blocks) for s in too_wide.stages]:
        return best  # a user's own family may change its depth with its width
    for index in reversed(range(len(best.stages))):
        for place, block in reversed(list(enumerate(too_wide.stages[index].blocks))):
            stage = best.stages[index]
            if block == stage.blocks[place]:
                continue
            stage = replace(
                stage, blocks=(*stage.blocks[:place], block, *stage.blocks[place + 1 :])
            )
            stages = (*best.stages[:index], stage, *best.stages[index + 1 :])
            try:
                wider = reconnected(replace(best, stages=stages))
                cost(wider)
            except ValueError:  # the next block cannot follow this one's change of width
                continue
            if allows(wider):
                best = wider
    return best


def _widest(
    at_width: Callable[[float], Architecture], budget: Budget, also: Callable[[Architecture], bool]
) -> tuple[Architecture, float] | None:
    """The widest network within the limits, and a width just beyond them."""
    low, high = NARROWEST, WIDEST
    best = at_width(low)
    if not (budget.allows(cost(best)) and also(best)):
        return None
    # Cost never falls as width grows, so bisection finds the last step within the budget.
    while high / low > 1.0005:
        middle = math.sqrt(low * high)
        architecture = at_width(middle)
        if budget.allows(cost(architecture)) and also(architecture):
            low, best = middle, architecture
        else:
            high = middle
    return best, high


def parse_amount(value: object) -> int:
    """`20M`, `0.5G`, `2e7` or `20000000` as a positive whole number."""
    text = str(value).strip()
    unit = next((size for name, size in _UNITS.items() if text[-1:].upper() == name.upper()), 1)
    try:
        amount = int(Decimal(text if unit == 1 else text[:-1]) * unit)
    except InvalidOperation, ValueError, OverflowError:
        amount = 0
    if amount < 1:
        raise ValueError("write a positive amount such as 20M, 0.5G or 2e7")
    return amount


def format_amount(amount: float) -> str:
    """Three significant digits and a unit: 16.6M."""
    amount = float(f"{amount:.3g}")
    for name, size in reversed(_UNITS.items()):
        if amount >= size:
            return f"{amount / size:g}{name}"
    return f"{amount:g}"
