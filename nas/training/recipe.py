"""How a network is trained, apart from how long."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Lt


@dataclass(frozen=True)
class Recipe:
    optimizer: Literal["muon", "sgd"]
    start: Literal["linear", "random"]
    batch_size: Annotated[int, Ge(2)]
    learning_rate: Annotated[float, Gt(0)]
    momentum: Annotated[float, Gt(0), Lt(1)]
    weight_decay: Annotated[float, Ge(0)]
    warmup: Annotated[float, Ge(0), Lt(1)]
    """The share of the steps over which the learning rate rises. It then falls to zero."""
    label_smoothing: Annotated[float, Ge(0), Lt(1)]
    adam_rate: Annotated[float, Gt(0)] = 0.01
    """With Muon, the learning rate of normalization layers, biases and the classifier."""


@dataclass(frozen=True)
class Augmentation:
    flip: bool = False
    shift: float = 0.0
    """The largest translation, as a share of the image's side."""
