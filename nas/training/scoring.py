"""Scores of the plain module in fp32: exactly what an export will compute."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from nas.data.batches import Split
from nas.network.plain import Network

TOP = 5
FEWEST_CLASSES_FOR_TOP = 11  # with fewer, the top five is half of all classes
_FEWEST_STRETCHES, _MOST_STRETCHES = 4, 10  # of a validation curve
_TRAINED_PER_VALIDATED = 10  # images, where those limits allow


@torch.inference_mode()
def predict(network: Network, images: Split, pulse: Callable[[], object] = lambda: None) -> Tensor:
    """The logits, on the CPU. `pulse` is called for each batch."""
    network.eval()
    area = images.size**2
    # On a CPU, small batches stay in the cache, but under 32 images a wide network waits for its
    # weights.
    fitting = max(2**17 // area, min(32, 2**19 // area)) if images.labels.is_cpu else 2**22 // area
    logits = []
    for batch in images.in_order(max(8, fitting)):
        logits.append(network(batch))
        pulse()
    return torch.cat(logits).cpu()


def validation_steps(steps: int, batch_size: int, val_images: int) -> set[int]:
    """The steps before the last after which a validation curve gets a point."""
    affordable = steps * batch_size // (_TRAINED_PER_VALIDATED * val_images)
    stretches = min(max(affordable, _FEWEST_STRETCHES), _MOST_STRETCHES)
    return {steps * index // stretches for index in range(1, stretches)}


def accuracy_so_far(
    network: Network, images: Split, balanced: bool, pulse: Callable[[], object]
) -> float:
    """That of a network in the middle of its training, which goes on as if nothing had happened."""
    modes = {module: module.training for module in network.modules()}
    logits = predict(network, images, pulse)
    for module, mode in modes.items():
        module.training = mode
    return Scores(logits, images.labels, balanced).accuracy


class Scores:
    """Accuracy, loss and top-5 of some logits; `balanced` makes every class count the same."""

    def __init__(self, logits: Tensor, labels: Tensor, balanced: bool) -> None:
        self._logits, self._labels, self._balanced = logits, labels.cpu(), balanced
        self.hits = logits.argmax(1) == self._labels

    @property
    def accuracy(self) -> float:
        return self._mean(self.hits)

    @property
    def loss(self) -> float:
        return self._mean(functional.cross_entropy(self._logits, self._labels, reduction="none"))

    @property
    def answers(self) -> list[int]:
        """The class that each image is taken for."""
        return self._logits.argmax(1).tolist()

    @property
    def confidences(self) -> list[float]:
        """The probability given to each of `answers`."""
        return self._logits.double().softmax(1).amax(1).nan_to_num().round(decimals=5).tolist()

    @property
    def top5(self) -> float | None:
        if self._logits.shape[1] < FEWEST_CLASSES_FOR_TOP:
            return None
        return self._mean((self._logits.topk(TOP).indices == self._labels[:, None]).any(1))

    def _mean(self, values: Tensor) -> float:
        if not self._balanced:
            return float(values.double().sum()) / len(values)
        weights = 1 / self._labels.bincount()[self._labels].double()
        return float(values.double() @ weights / weights.sum())
