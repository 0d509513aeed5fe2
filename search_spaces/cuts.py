"""Networks cut from a larger one: which of its layers each of theirs stands for."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TypeVar

from search_spaces.architecture import Architecture
from search_spaces.nodes import Chain, Concat, Conv, Node, Pool, Residual
from search_spaces.rewriting import reconnected

T = TypeVar("T")
CUTTABLE = ("inception_v3", "inception_v4", "inception_resnet_v2")


def places_in_chain(ours: Chain, theirs: Chain) -> list[int]:
    """For each of our nodes, its index in the parent's chain. Of like blocks, the first stay."""
    return _places(ours, theirs, _kind)


def places_in_concat(ours: Concat, theirs: Concat) -> list[int]:
    """For each of our branches, its index among the parent's."""
    return _places(ours.branches, theirs.branches, lambda branch: tuple(map(_kind, branch)))


def clipped(tree: Architecture, parent: Architecture) -> Architecture:
    """The tree with no layer wider, and no kernel larger, than the parent has in its place."""

    def chain(ours: Chain, theirs: Chain) -> Chain:
        places = places_in_chain(ours, theirs)
        if any(isinstance(n, Conv | Pool) for i, n in enumerate(theirs) if i not in places):
            raise ValueError("only whole modules and branches can be left out")
        return tuple(clip(node, theirs[place]) for node, place in zip(ours, places, strict=True))

    def clip(node: Node, original: Node) -> Node:
        match node, original:
            case Conv(channels, (rows, columns)), Conv(most, (most_rows, most_columns)):
                kernel = min(rows, most_rows), min(columns, most_columns)
                return replace(node, channels=min(channels, most), kernel=kernel)
            case Concat() as ours, Concat() as theirs:
                originals = (theirs.branches[i] for i in places_in_concat(ours, theirs))
                return Concat(tuple(map(chain, ours.branches, originals)))
            case Residual(body), Residual() as theirs:
                return replace(theirs, body=chain(body, theirs.body))
        return original

    stages = (
        replace(ours, blocks=chain(ours.blocks, theirs.blocks))
        for ours, theirs in zip(tree.stages, parent.stages, strict=True)
    )
    return reconnected(replace(parent, stages=tuple(stages)))


def _kind(node: Node) -> Hashable:
    match node:
        case Conv():
            return replace(node, channels=0, kernel=(1, 1))
        case Pool():
            return node
        case Residual():
            return Residual, node.activation
    return Concat


def _places(ours: Sequence[T], theirs: Sequence[T], kind: Callable[[T], Hashable]) -> list[int]:
    left = iter(enumerate(map(kind, theirs)))
    places = [next((i for i, other in left if other == wanted), -1) for wanted in map(kind, ours)]
    if -1 in places:
        raise ValueError("it has layers that the pretrained network lacks")
    return places
