"""One training step, from choosing the batch to updating the weights.

Its shapes never change and it reads no value back, so a GPU never waits for Python.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nas.data.batches import Resident
from nas.network.fused import Fused
from nas.network.plain import Network
from nas.training.devices import training_layout
from nas.training.job import Job
from nas.training.muon import Muon


class Step:
    """Each call trains `network` on the next batch; `count` calls make the whole training."""

    def __init__(self, network: Network, job: Job, train: Resident, dtype: torch.dtype) -> None:
        recipe, device = job.recipe, train.labels.device
        batch_size = recipe.batch_size
        self.count = -(-job.images // batch_size)
        self._train = train
        self._label_smoothing = recipe.label_smoothing
        self._choices = train.draw(
            self.count * batch_size,
            flip=job.augmentation.flip,
            shift=job.augmentation.shift,
            seed=job.seed,
        ).unflatten(0, (self.count, batch_size))
        self._schedule = _schedule(self.count, recipe.warmup).to(device)
        self._position = torch.zeros(1, dtype=torch.long, device=device)

        # In a very short training, the usual 0.1 would not forget the initial statistics.
        norm_momentum = min(1.0, max(0.1, 8 / self.count))
        layout = training_layout(device, train.size, batch_size)
        self._fused = Fused(network, layout, dtype, norm_momentum)
        self._peaks = torch.tensor([recipe.learning_rate, recipe.adam_rate], device=device)
        self._rates = self._peaks.clone()
        self._optimizers = self._make_optimizers(job, dtype)
        self._scaled = dtype == torch.float16
        self.reset_scaler()

    def reset_scaler(self) -> None:
        """Start loss scaling afresh, which is all that an abandoned step leaves half done."""
        self._scaler = torch.amp.GradScaler(self._rates.device.type, 2.0**10, enabled=self._scaled)

    def __call__(self) -> None:
        images, labels = self._train.augmented(self._choices.index_select(0, self._position)[0])
        torch.mul(self._peaks, self._schedule.index_select(0, self._position), out=self._rates)
        self._position += 1
        loss = functional.cross_entropy(
            self._fused(images), labels, label_smoothing=self._label_smoothing
        )
        self._fused.parameters.backward(self._scaler.scale(loss))
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()

    def _make_optimizers(self, job: Job, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
        recipe, flat = job.recipe, self._fused.parameters
        rate, adam_rate = self._rates
        on_gpu = rate.is_cuda
        if recipe.optimizer == "sgd":
            groups: list[dict[str, Any]] = [
                {"params": [flat.filters], "weight_decay": recipe.weight_decay},
                {"params": [flat.others]},
            ]
            sgd = torch.optim.SGD(groups, rate, recipe.momentum, nesterov=True, fused=True)
            # Left to SGD, these stay uninitialized if loss scaling skips the first step.
            for tensor in (flat.filters, flat.others):
                sgd.state[tensor]["momentum_buffer"] = torch.zeros_like(tensor)
            return [sgd]
        return [
            Muon(
                flat.filters,
                flat.filter_shapes,
                lr=rate,
                momentum=recipe.momentum,
                weight_decay=recipe.weight_decay,
                dtype=dtype if dtype == torch.bfloat16 else torch.float32,
            ),
            torch.optim.Adam([flat.others], adam_rate, (0.9, 0.99), fused=True, capturable=on_gpu),
        ]


def _schedule(steps: int, warmup: float) -> Tensor:
    """The share of the peak learning rate at each step: straight up, then straight down."""
    progress = (torch.arange(steps) + 0.5) / steps
    return torch.minimum(progress / warmup, (1 - progress) / (1 - warmup))
