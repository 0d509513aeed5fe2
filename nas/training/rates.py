"""How the learning rate changes over a training, as a share of its peak."""

import torch
from torch import Tensor

from nas.training.job import Job

_DECAY, _EPOCHS_PER_DECAY = 0.94, 2


def rate_schedule(job: Job, epoch: int) -> Tensor:
    """A value for each step. `epoch` is the size of the training split."""
    recipe, step = job.recipe, torch.arange(job.steps)
    progress = (step + 0.5) / job.steps
    if recipe.decay == "steps":
        falling = _DECAY ** (step // (_EPOCHS_PER_DECAY * epoch / recipe.batch_size))
    else:
        falling = (1 - progress) / (1 - recipe.warmup)
    return torch.minimum(progress / recipe.warmup, falling)


def cooled_down(schedule: Tensor, start: int, steps: int) -> Tensor:
    """The schedule up to `start`, and from there straight down to zero in this many steps."""
    falling = 1 - (torch.arange(steps) + 0.5) / steps
    return torch.cat([schedule[:start], schedule[min(start, len(schedule) - 1)] * falling])
