"""What can be built: Inception architectures, their cost and the spaces around them."""

from search_spaces.architecture import AnyArchitecture, Architecture, Head, Stage, TimmModel
from search_spaces.baselines import reference
from search_spaces.budget import Budget
from search_spaces.cost import Cost, cost
from search_spaces.knobs import Task
from search_spaces.nodes import (
    BatchNorm,
    Concat,
    Conv,
    Depthwise,
    Gain,
    Gate,
    GlobalPool,
    LayerNorm,
    Pool,
    Residual,
    Shares,
    squeeze_and_excite,
)
from search_spaces.space import Space

__all__ = [
    "AnyArchitecture",
    "Architecture",
    "BatchNorm",
    "Budget",
    "Concat",
    "Conv",
    "Cost",
    "Depthwise",
    "Gain",
    "Gate",
    "GlobalPool",
    "Head",
    "LayerNorm",
    "Pool",
    "Residual",
    "Shares",
    "Space",
    "Stage",
    "Task",
    "TimmModel",
    "cost",
    "reference",
    "squeeze_and_excite",
]
