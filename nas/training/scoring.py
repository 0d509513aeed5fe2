"""Scores of the plain module in fp32: exactly what an export will compute."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from nas.data.batches import Split
from nas.network.plain import Network

TOP = 5
FEWEST_CLASSES_FOR_TOP = 11  # with fewer, the top five is half of all classes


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
    def top5(self) -> float | None:
        if self._logits.shape[1] < FEWEST_CLASSES_FOR_TOP:
            return None
        return self._mean((self._logits.topk(TOP).indices == self._labels[:, None]).any(1))

    def _mean(self, values: Tensor) -> float:
        if not self._balanced:
            return float(values.double().sum()) / len(values)
        weights = 1 / self._labels.bincount()[self._labels].double()
        return float(values.double() @ weights / weights.sum())
