"""The frozen tree that describes a network, with its JSON form and fingerprint."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, get_args

from search_spaces import nodes
from search_spaces.nodes import Activation, Chain

TIMM = "timm:"  # before the name of a borrowed model
FORMAT = 1


@dataclass(frozen=True, slots=True)
class Stage:
    """A named run of blocks. The name starts the names of its weights."""

    name: str
    blocks: Chain


@dataclass(frozen=True, slots=True)
class Head:
    """Global average pooling, then a linear classifier."""

    classes: int


@dataclass(frozen=True, slots=True)
class Architecture:
    """A whole network for square images of `size` pixels and `channels` colours."""

    size: int
    channels: int
    stages: tuple[Stage, ...]
    head: Head
    norm_epsilon: float = 1e-3
    resize: int | None = None
    """The side that the network first scales its images to."""
    parent: str = ""
    """The pretrained network that this one is, or is cut from."""

    @property
    def blocks(self) -> Chain:
        return tuple(block for stage in self.stages for block in stage.blocks)

    @property
    def fingerprint(self) -> str:
        """Equal for equal trees, in every process and release."""
        text = json.dumps(_encode(self), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **_encode(self)}, indent=1)

    @staticmethod
    def from_json(text: str | bytes) -> Architecture:
        document = json.loads(text)
        if not isinstance(document, dict) or document.get("type") not in (
            "Architecture",
            "Borrowed",
        ):
            raise ValueError("this JSON is not an architecture")
        if (found := document.pop("format", None)) != FORMAT:
            raise ValueError(f"the architecture has format {found}; this release reads {FORMAT}")
        architecture: Architecture = _decode(document)
        return architecture


@dataclass(frozen=True, slots=True, kw_only=True)
class Borrowed(Architecture):
    """One of timm's models in place of the stages. The counts are without the head."""

    model: str
    features: int
    flops: int
    params: int


_TYPES = {
    kind.__name__: kind
    for kind in (*vars(nodes).values(), Stage, Head, Architecture, Borrowed)
    if isinstance(kind, type) and is_dataclass(kind)
}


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
    if members.get("activation") == "linear":  # format 1 spells it this way
        del members["activation"]
        members["relu"] = False
    return {"type": type(value).__name__} | members


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item) for item in value)
    if not isinstance(value, dict):
        return value
    kind = value.get("type")
    if kind not in _TYPES:
        raise ValueError(f"unknown node type {kind!r}; the types are {', '.join(_TYPES)}")
    members = {name: _decode(item) for name, item in value.items() if name != "type"}
    if not members.pop("relu", True):
        members["activation"] = "linear"
    for name, member in members.items():
        if name in _RULES and not _RULES[name](member):
            raise ValueError(f"bad {kind} node: {name} is {value[name]!r}")
    try:
        return _TYPES[kind](**members)
    except TypeError as error:
        raise ValueError(f"bad {kind} node: {error}") from None
