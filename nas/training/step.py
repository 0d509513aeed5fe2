"""One training step, from choosing the batch to updating the weights.

Its shapes never change and it reads no value back, so a GPU never waits for Python.
"""

from typing import Any

import torch
from torch import Tensor

from nas.data.batches import Feed, Split
from nas.network.fused import Fused
from nas.network.plain import Network
from nas.training.devices import training_layout
from nas.training.distillation import Distillation, Teacher, mixed
from nas.training.initialization import initialized
from nas.training.job import Job
from nas.training.loss import Loss
from nas.training.optimizers import make_optimizers
from nas.training.parallel import average, rank, world_size
from nas.training.recipe import Recipe
from search_spaces import TimmModel
from search_spaces.auxiliary import auxiliary_heads

_DECAY, _EPOCHS_PER_DECAY = 0.94, 2


class Step:
    """Each call trains `network` on the next batch; `count` calls make the whole training."""

    def __init__(
        self,
        network: Network,
        job: Job,
        train: Split,
        dtype: torch.dtype,
        teacher: Teacher | None = None,
    ) -> None:
        recipe, device = job.recipe, train.labels.device
        self.count = -(-job.images // recipe.batch_size)
        self.taken = 0
        self.losses = torch.zeros(self.count, device=device)
        share = slice(rank(), None, world_size())
        self._feed = Feed(train, job.augmentation, recipe.batch_size, job.seed, share)
        self._loss = Loss(job, train.class_shares(job.architecture.head.classes))
        self._schedule = _schedule(recipe, self.count, len(train) / recipe.batch_size).to(device)
        self._position = torch.zeros(1, dtype=torch.long, device=device)

        layout = training_layout(device, train.size, recipe.batch_size // world_size())
        if isinstance(job.architecture, TimmModel):
            layout = layout.for_images

        def fused(network: Network, taps: list[int], **options: Any) -> Fused:
            return Fused(network, layout, dtype, taps=taps, **options)

        # In a very short training, the usual 0.1 would not forget the initial statistics.
        momentum = 0.0 if recipe.freeze_norm else min(1.0, max(0.1, 8 / self.count))
        options: dict[str, Any] = {"momentum": momentum, "dropout": recipe.dropout}
        if recipe.auxiliary and not isinstance(job.architecture, TimmModel):
            norm = recipe.auxiliary == "bn"
            heads = auxiliary_heads(job.architecture, recipe.auxiliary_heads, norm=norm).items()
            options["auxiliary"] = {i: initialized(h, recipe.start).to(device) for i, h in heads}
        echoes = teacher.echoes if teacher else ()
        self._fused = fused(network, [echo.block for echo in echoes], **options)
        self._distillation, self._share = None, recipe.distill
        if teacher:
            parent = fused(teacher.network, [e.original for e in echoes], momentum=0, dropout=0)
            self._distillation = Distillation(parent, echoes)
        self._peaks = torch.tensor([recipe.learning_rate, recipe.adam_rate], device=device)
        self._rates = self._peaks.clone()
        self._optimizers = make_optimizers(recipe, self._fused.parameters, self._rates, dtype)
        self._scaled = dtype == torch.float16
        self.reset_scaler()

    def reset_scaler(self) -> None:
        """Start loss scaling afresh, which is all that an abandoned step leaves half done."""
        self._scaler = torch.amp.GradScaler(self._rates.device.type, 2.0**10, enabled=self._scaled)

    def __call__(self) -> None:
        self.load()
        self.compute()

    def load(self) -> None:
        """The host's part of a step."""
        self._feed.load(self.taken)
        self.taken += 1

    def compute(self) -> None:
        """The device's part of a step."""
        images, labels = self._feed.batch(self._position)
        torch.mul(self._peaks, self._schedule.index_select(0, self._position), out=self._rates)
        images = mixed(images) if self._distillation else images
        logits, features = self._fused.tapped(images)
        loss, main = self._loss(logits, labels)
        if self._distillation:
            loss = loss.lerp(self._distillation(images, logits[0], features), self._share)
        self.losses.index_copy_(0, self._position, main.detach().float().view(1))
        self._position += 1
        flat = self._fused.parameters
        flat.backward(self._scaler.scale(loss))
        average(flat.gradients)
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()

    def state(self) -> list[Tensor]:
        """The tensors that decide all later steps. Complete only after the first step."""
        flat = self._fused.parameters
        moments = [
            t for o in self._optimizers for state in o.state.values() for t in state.values()
        ]
        statistics = self._fused.modules.buffers()
        return [self._position, self.losses, flat.filters, flat.others, *statistics, *moments]

    def restore(self, state: list[Tensor]) -> None:
        self()  # optimizers make their state in their first step
        with torch.no_grad():
            for tensor, saved in zip(self.state(), state, strict=True):
                tensor.copy_(saved)
        self.taken = int(self._position)


def _schedule(recipe: Recipe, steps: int, steps_per_epoch: float) -> Tensor:
    """The share of the peak learning rate at each step."""
    step = torch.arange(steps)
    progress = (step + 0.5) / steps
    if recipe.decay == "steps":
        falling = _DECAY ** (step // (_EPOCHS_PER_DECAY * steps_per_epoch))
    else:
        falling = (1 - progress) / (1 - recipe.warmup)
    return torch.minimum(progress / recipe.warmup, falling)
