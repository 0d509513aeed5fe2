"""The training loss."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from nas.training.job import Job


class Loss:
    """Smoothed cross-entropy of the classifier, plus that of any auxiliary ones."""

    def __init__(self, job: Job, class_shares: Tensor) -> None:
        self._recipe, self._balanced, self._shares = job.recipe, job.balanced, class_shares
        self._log_shares = class_shares.clamp_min(1e-12).log()

    def __call__(self, logits: Sequence[Tensor], labels: Tensor) -> tuple[Tensor, Tensor]:
        """The whole loss, and the classifier's own part of it."""
        main, *auxiliary = (self._of_one(each, labels) for each in logits)
        return sum((self._recipe.auxiliary_weight * loss for loss in auxiliary), main), main

    def _of_one(self, logits: Tensor, labels: Tensor) -> Tensor:
        smoothing = self._recipe.label_smoothing
        if self._balanced:
            # Given the class frequencies for free, the network learns to do without them, which
            # is what balanced accuracy asks (Menon et al., 2021). Uniform smoothing would undo it.
            logits = logits + self._log_shares
        elif self._recipe.smooth_toward == "uniform":
            return functional.cross_entropy(logits, labels, label_smoothing=smoothing)
        logs = logits.log_softmax(1)
        return functional.nll_loss(logs, labels).lerp(-(logs @ self._shares).mean(), smoothing)
