"""The training loss."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from nas.training.job import Job


class Loss:
    """Smoothed cross-entropy of the classifier, plus that of any auxiliary ones."""

    def __init__(self, job: Job, class_shares: Tensor) -> None:
        recipe, classes = job.recipe, len(class_shares)
        self._auxiliary_weight = recipe.auxiliary_weight
        # Given the class frequencies for free, the network learns to do without them, which is
        # what balanced accuracy asks (Menon et al., 2021). Uniform smoothing would undo it.
        self._offsets = class_shares.clamp_min(1e-12).log() if job.balanced else None
        is_uniform = recipe.smooth_toward == "uniform" and not job.balanced
        prior = torch.full_like(class_shares, 1 / classes) if is_uniform else class_shares
        self._classes = torch.arange(classes, device=class_shares.device)
        self._if_wrong = recipe.label_smoothing * prior
        self._if_right = self._if_wrong + (1 - recipe.label_smoothing)

    def __call__(self, logits: Sequence[Tensor], labels: Tensor) -> tuple[Tensor, Tensor]:
        """The whole loss, and the classifier's own part of it."""
        # Torch's own smoothing takes twice the kernels.
        targets = torch.where(labels[:, None] == self._classes, self._if_right, self._if_wrong)
        main, *auxiliary = (self._of_one(each, targets) for each in logits)
        return sum((self._auxiliary_weight * loss for loss in auxiliary), main), main

    def _of_one(self, logits: Tensor, targets: Tensor) -> Tensor:
        shifted = logits if self._offsets is None else logits + self._offsets
        return functional.cross_entropy(shifted, targets)
