"""The matrices in a flat tensor, stacked so that similar ones share their products.

Each is turned to be wide, and padded with zeros, which leaves its orthogonalization as it is.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

# In multiply-adds of one product of a stack with its transpose.
_SMALL_PRODUCT = 2**21
_LARGE_PRODUCT = 2**23
_LAUNCHING = 2**25  # by estimate, a GPU takes as long for this as to launch a stack's kernels


class Matrix(NamedTuple):
    """A wide view of a part of the flat tensor."""

    view: Tensor
    gain: float
    """What its orthogonal form is scaled by."""


Group = list[Matrix]


class CopiedStacks:
    """For a CPU, where copies are cheap and padding is not."""

    def __init__(self, flat: Tensor, shapes: Sequence[tuple[int, int]], dtype: torch.dtype) -> None:
        groups = _similar(flat, shapes)
        # A small product takes longer to start in bf16 than to finish in fp32.
        self.stacks = [
            flat.new_zeros(_shape(g), dtype=flat.dtype if _work(g) < _SMALL_PRODUCT else dtype)
            for g in groups
        ]
        self.gains = list(map(_gains, groups, self.stacks, strict=True))
        self._views = [matrix.view for group in groups for matrix in group]
        self._slots = _slots(groups, self.stacks)

    def fill(self) -> None:
        torch._foreach_copy_(self._slots, self._views)

    def write_back(self) -> None:
        torch._foreach_copy_(self._views, self._slots)


class GatheredStacks:
    """For a GPU, which would launch a kernel for each strided copy: few stacks, in one buffer."""

    def __init__(self, flat: Tensor, shapes: Sequence[tuple[int, int]], dtype: torch.dtype) -> None:
        places = torch.empty(len(flat), dtype=torch.long)
        groups = _merged(_similar(places, shapes))
        size = sum(math.prod(_shape(group)) for group in groups)
        self._flat, self._buffer = flat, flat.new_zeros(size, dtype=dtype)
        self.stacks = _stacks(self._buffer, groups)
        self.gains = list(map(_gains, groups, self.stacks, strict=True))

        # The same copies as on a CPU, made once, of positions in the place of values.
        targets = torch.arange(size)
        views = [matrix.view for group in groups for matrix in group]
        for view, slot in zip(views, _slots(groups, _stacks(targets, groups)), strict=True):
            view.copy_(slot)
        self._places = places.to(flat.device)

    def fill(self) -> None:
        self._buffer.index_copy_(0, self._places, self._flat.to(self._buffer.dtype))

    def write_back(self) -> None:
        self._flat.copy_(self._buffer.index_select(0, self._places))


def _similar(flat: Tensor, shapes: Sequence[tuple[int, int]]) -> list[Group]:
    """By their shapes rounded up to powers of two, unless padding would cost more than it saves."""
    groups: dict[tuple[int, ...], Group] = defaultdict(list)
    for chunk, (rows, columns) in zip(flat.split([*map(math.prod, shapes)]), shapes, strict=True):
        view = chunk.view(rows, columns)
        matrix = Matrix(view if rows <= columns else view.T, math.sqrt(max(1, rows / columns)))
        rounded = (1 << (side - 1).bit_length() for side in matrix.view.shape)
        is_large = _work([matrix]) >= _LARGE_PRODUCT
        groups[tuple(matrix.view.shape if is_large else rounded)].append(matrix)
    return list(groups.values())


def _merged(groups: list[Group]) -> list[Group]:
    """Join the two whose padding costs least, for as long as that is less than launching one."""
    shapes = list(map(_shape, groups))

    def joined(i: int, j: int) -> tuple[int, int, int]:
        (count, rows, columns), (more, other_rows, other_columns) = shapes[i], shapes[j]
        return count + more, max(rows, other_rows), max(columns, other_columns)

    def padding(pair: tuple[int, int]) -> int:
        return _products(*joined(*pair)) - sum(_products(*shapes[each]) for each in pair)

    while len(groups) > 1:
        i, j = pair = min(combinations(range(len(groups)), 2), key=padding)
        if padding(pair) > _LAUNCHING:
            break
        groups[i], shapes[i] = groups[i] + groups[j], joined(i, j)
        del groups[j], shapes[j]
    return groups


def _shape(group: Group) -> tuple[int, int, int]:
    rows, columns = (max(matrix.view.shape[axis] for matrix in group) for axis in (0, 1))
    return len(group), rows, columns


def _products(count: int, rows: int, columns: int) -> int:
    return count * rows * rows * columns


def _work(group: Group) -> int:
    return _products(*_shape(group))


def _gains(group: Group, stack: Tensor) -> Tensor:
    gains = [matrix.gain for matrix in group]
    return torch.tensor(gains, dtype=stack.dtype, device=stack.device).view(-1, 1, 1)


def _stacks(buffer: Tensor, groups: list[Group]) -> list[Tensor]:
    shapes = list(map(_shape, groups))
    chunks = buffer.split([*map(math.prod, shapes)])
    return [chunk.view(shape) for chunk, shape in zip(chunks, shapes, strict=True)]


def _slots(groups: list[Group], stacks: list[Tensor]) -> list[Tensor]:
    """Where each matrix lies in its stack."""
    return [
        stack[index, : matrix.view.shape[0], : matrix.view.shape[1]]
        for group, stack in zip(groups, stacks, strict=True)
        for index, matrix in enumerate(group)
    ]
