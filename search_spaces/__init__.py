"""What can be built: Inception architectures, their cost and the spaces around them."""

from search_spaces.architecture import Architecture, Concat, Conv, Head, Pool, Residual, Stage
from search_spaces.baselines import reference
from search_spaces.budget import Budget
from search_spaces.cost import Cost, cost
from search_spaces.knobs import Task
from search_spaces.space import Space

__all__ = [
    "Architecture",
    "Budget",
    "Concat",
    "Conv",
    "Cost",
    "Head",
    "Pool",
    "Residual",
    "Space",
    "Stage",
    "Task",
    "cost",
    "reference",
]
