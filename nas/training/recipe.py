"""How a network is trained, apart from how long.

A new field needs a default that trains as before: stored runs are keyed without it.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Lt


@dataclass(frozen=True)
class Recipe:
    """The optimizer, its rates, and the regularizers."""

    optimizer: Literal["muon", "adam", "sgd", "rmsprop"]
    start: Literal["linear", "random"]
    batch_size: Annotated[int, Ge(2)]
    learning_rate: Annotated[float, Gt(0)]
    momentum: Annotated[float, Gt(0), Lt(1)]
    weight_decay: Annotated[float, Ge(0)]
    warmup: Annotated[float, Ge(0), Lt(1)]
    """The share of the steps over which the learning rate rises."""
    label_smoothing: Annotated[float, Ge(0), Lt(1)]
    adam_rate: Annotated[float, Gt(0)] = 0.01
    """With Muon or Adam, the rate of depthwise kernels, normalization, biases and the head."""
    decay: Literal["linear", "steps"] = "linear"
    """After the warm-up: straight down to zero, or times 0.94 every two epochs."""
    smooth_toward: Literal["uniform", "classes"] = "uniform"
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.0
    auxiliary: Literal["plain", "bn"] | None = None
    auxiliary_heads: Literal[1, 2] = 1
    auxiliary_weight: Annotated[float, Gt(0)] = 0.4
    freeze_norm: bool = False
    """Whether normalization keeps the statistics that it inherited, and ignores the batch's."""
    small_crops: bool = False
    """Whether crops train at their mean size, and are not enlarged to the network's resolution."""
