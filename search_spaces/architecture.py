"""What describes a network, with its JSON form and fingerprint: a tree, or a model of timm's."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, get_args

from search_spaces import nodes
from search_spaces.nodes import Activation, Chain

TIMM = "timm:"  # before the name of a timm model
FORMAT = 1
DEEPEST_JSON = 64
"""Levels of lists and objects. A set of branches takes three."""
_TIMM_MODEL_IN_JSON = {"type": "Borrowed", "stages": []}  # fingerprints depend on this spelling


@dataclass(frozen=True, slots=True)
class Stage:
    """A named run of blocks. The name starts the names of its weights."""

    name: str
    blocks: Chain


@dataclass(frozen=True, slots=True)
class Head:
    """Global average pooling, then a linear classifier."""

    classes: int


class _Stored:
    """A frozen dataclass that runs and exports keep as JSON."""

    __slots__ = ()

    @property
    def fingerprint(self) -> str:
        """Equal for equal trees, in every process and release."""
        text = json.dumps(_encode(self), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **_encode(self)}, indent=1)


@dataclass(frozen=True, slots=True)
class Architecture(_Stored):
    """A whole network for square images of `size` pixels and `channels` colours."""

    size: int
    channels: int
    stages: tuple[Stage, ...]
    head: Head
    norm_epsilon: float = 1e-3
    resize: int | None = None
    """The side that the network first scales its images to."""
    parent: str = ""
    """The family whose ImageNet weights it starts from, if it does."""

    @property
    def blocks(self) -> Chain:
        return tuple(block for stage in self.stages for block in stage.blocks)

    @staticmethod
    def from_json(text: str | bytes) -> AnyArchitecture:
        """A tree, or a `TimmModel` if that is what was stored."""
        document = _parsed(text)
        kind = document.get("type") if isinstance(document, dict) else None
        if kind not in ("Architecture", _TIMM_MODEL_IN_JSON["type"]):
            raise ValueError("this JSON is not an architecture")
        if (found := document.pop("format", None)) != FORMAT:
            raise ValueError(f"the architecture has format {found}; this release reads {FORMAT}")
        if kind != "Architecture":
            document.pop("stages", None)
            document["type"] = TimmModel.__name__
        architecture: AnyArchitecture = _decode(document, _types())
        return architecture


@dataclass(frozen=True, slots=True, kw_only=True)
class TimmModel(_Stored):
    """One of timm's models, up to its pooled features, then a linear classifier of ours.

    `nas.network.timm_models.timm_model` makes one. Its counts hold for these images only.
    """

    model: str
    """timm's name for it."""
    size: int
    channels: int
    head: Head
    features: int
    flops: int
    """Like `params`, without the classifier."""
    params: int
    resize: int | None = None
    """The side that the network first scales its images to."""
    parent: str = ""
    """The name of the ImageNet weights that it starts from, if it does."""


AnyArchitecture = Architecture | TimmModel


def _parsed(text: str | bytes) -> Any:
    """All that works on a tree is recursive, so its depth is limited here."""
    too_deep = ValueError(f"it is nested more than {DEEPEST_JSON} levels deep")
    try:
        document = json.loads(text)
    except RecursionError:
        raise too_deep from None
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(DEEPEST_JSON):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for own in members for each in own if isinstance(each, dict | list)]
    if level:
        raise too_deep
    return document


def _types() -> dict[str, Any]:
    kinds = (*nodes.KINDS.values(), Stage, Head, Architecture, TimmModel)
    return {kind.__name__: kind for kind in kinds if is_dataclass(kind)}


_BUILT_IN = _types().keys()
"""The rules below are for these. A user's kind of node may mean other things by its fields."""


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


_RULES: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("channels", "stride", "dilation", "size", "resize", "classes"), _is_count),
    **dict.fromkeys(("blocks", "branches", "body"), lambda v: type(v) is tuple and v != ()),
    "kernel": lambda v: (
        _is_count(v) or (type(v) is tuple and len(v) == 2 and all(map(_is_count, v)))
    ),
    "shares": lambda value: type(value) is tuple and value != () and all(map(_is_count, value)),
    "activation": lambda value: value in get_args(Activation),
    "kind": lambda value: value in ("max", "average"),
    # It becomes part of the names of weights and files.
    "name": lambda value: isinstance(value, str) and value.isidentifier(),
    "parent": lambda value: isinstance(value, str) and value.isidentifier(),
}


def _encode(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if not is_dataclass(value):
        return value
    # Defaults are left out, so a field added later changes no existing fingerprint.
    members = {
        field.name: _encode(getattr(value, field.name))
        for field in fields(value)
        if getattr(value, field.name) != field.default
    }
    kind = type(value).__name__
    if kind in _BUILT_IN and members.get("activation") == "linear":  # format 1 spells it this way
        del members["activation"]
        members["relu"] = False
    return (_TIMM_MODEL_IN_JSON if isinstance(value, TimmModel) else {"type": kind}) | members


def _decode(value: Any, types: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, types) for item in value)
    if not isinstance(value, dict):
        return value
    kind = value.get("type")
    if kind not in types:
        raise ValueError(
            f"unknown node type {kind!r}; if it is a layer of your own, first import the module "
            f"that defines it. The types are {', '.join(types)}"
        )
    members = {name: _decode(item, types) for name, item in value.items() if name != "type"}
    if kind in _BUILT_IN:
        if not members.pop("relu", True):
            members["activation"] = "linear"
        for name, member in members.items():
            if name in _RULES and not _RULES[name](member):
                raise ValueError(f"bad {kind} node: {name} is {value[name]!r}")
    try:
        return types[kind](**members)
    except TypeError as error:
        raise ValueError(f"bad {kind} node: {error}") from None
