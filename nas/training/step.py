"""One training step, from choosing the batch to updating the weights.

Its shapes never change and it reads no value back, so a GPU never waits for Python.
"""

import torch
from torch import Tensor

from nas.data.batches import Feed, Split
from nas.network.flat import part_of
from nas.network.fused import Fused
from nas.network.plain import Network
from nas.training.crops import crop_side
from nas.training.devices import training_layout
from nas.training.initialization import initialized
from nas.training.job import Job
from nas.training.loss import Loss
from nas.training.narrowing.importance import Importance
from nas.training.optimizers import make_optimizers
from nas.training.parallel import average, rank, world_size
from nas.training.rates import rate_schedule
from search_spaces import TimmModel
from search_spaces.auxiliary import auxiliary_heads

State = dict[str, dict[str, Tensor]]
"""All that decides the later steps. `PROGRESS` holds what belongs to no layer; every other member
is named like the network's state dict, and holds its weights or one of the optimizers' moments."""
PROGRESS = "progress"


class Step:
    """Each call trains `network` on the next batch; `count` calls make the whole training."""

    def __init__(
        self,
        network: Network,
        job: Job,
        train: Split,
        dtype: torch.dtype,
        *,
        schedule: Tensor | None = None,
        will_narrow: bool = False,
    ) -> None:
        """`schedule` has the share of the peak learning rate for each step, if not the recipe's.

        A network that will narrow has its `importance` counted, and no auxiliary heads yet.
        """
        recipe, device = job.recipe, train.labels.device
        own_images = recipe.batch_size // world_size()
        schedule = rate_schedule(job, len(train)) if schedule is None else schedule
        self.count, self.taken = len(schedule), 0
        self.losses = torch.zeros(self.count, device=device)
        self.importance = Importance(network, own_images) if will_narrow else None
        share, side = slice(rank(), None, world_size()), crop_side(job)
        self._feed = Feed(train, job.augmentation, recipe.batch_size, job.seed, share, side)
        self._loss = Loss(job, train.class_shares(job.architecture.head.classes))
        self._seed = job.seed
        on_cpu = device.type == "cpu"  # seeding every device takes longer
        self._reseed = torch.default_generator.manual_seed if on_cpu else torch.manual_seed
        self._schedule = schedule.to(device)
        self._position = torch.zeros(1, dtype=torch.long, device=device)

        layout, heads = training_layout(device, train.size, own_images), {}
        if isinstance(network.architecture, TimmModel):
            layout = layout.for_images
        elif recipe.auxiliary and not will_narrow:
            trees = auxiliary_heads(network.tree, recipe.auxiliary_heads, recipe.auxiliary == "bn")
            torch.default_generator.manual_seed(job.seed + 1)  # the same heads in every process
            heads = {i: initialized(tree, recipe.start).to(device) for i, tree in trees.items()}
        self._networks = {"": network} | {f"auxiliary_{i}.": head for i, head in heads.items()}
        self._fused = Fused(
            network,
            layout,
            dtype,
            # In a very short training, the usual 0.1 would not forget the initial statistics.
            momentum=0.0 if recipe.freeze_norm else min(1.0, max(0.1, 8 / job.steps)),
            auxiliary=heads,
            dropout=recipe.dropout,
            resizes=side is None,
            probes=self.importance.probes if self.importance else {},
        )
        self._peaks = torch.tensor([recipe.learning_rate, recipe.adam_rate], device=device)
        self._rates = self._peaks.clone()
        self._optimizers = make_optimizers(recipe, self._fused.parameters, self._rates, dtype)
        self._scaler = torch.amp.GradScaler(device.type, 2.0**10, enabled=dtype == torch.float16)

    def __call__(self) -> None:
        self.load()
        self.compute()

    def load(self) -> None:
        """The host's part of a step."""
        self._feed.load(self.taken)
        # Dropout then depends on no earlier step, and differs between processes.
        self._reseed(hash((self._seed, rank(), self.taken)))
        self.taken += 1

    def compute(self) -> None:
        """The device's part of a step."""
        images, labels = self._feed.batch(self._position)
        torch.mul(self._peaks, self._schedule.index_select(0, self._position), out=self._rates)
        loss, main = self._loss(self._fused(images), labels)
        self.losses.index_copy_(0, self._position, main.detach().float().view(1))
        self._position += 1
        flat = self._fused.parameters
        flat.backward(self._scaler.scale(loss))
        if self.importance:
            self.importance.count_step()
            average([self.importance.sums])
        average(flat.gradients)
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()

    def state(self) -> State:
        """Views of the live tensors."""
        progress = {"position": self._position, "losses": self.losses[: self.taken]}
        if self.importance:
            progress["importance"] = self.importance.sums
        state: State = {PROGRESS: progress, "weights": {}}
        parameters: dict[str, Tensor] = {}
        for prefix, network in self._networks.items():
            state["weights"] |= network.state_dict(prefix=prefix)
            parameters |= {prefix + name: each for name, each in network.named_parameters()}
        buffer_of = self._fused.parameters.buffer_of
        for number, optimizer in enumerate(self._optimizers):
            for flat, moments in optimizer.state.items():
                own = {name: each for name, each in parameters.items() if buffer_of(each) is flat}
                for kind, moment in moments.items():
                    if moment.ndim == 0:
                        progress[f"{kind}_{number}"] = moment
                    else:
                        parts = {name: part_of(moment, each) for name, each in own.items()}
                        state.setdefault(kind, {}).update(parts)
        return state

    @torch.no_grad()
    def restore(self, state: State) -> None:
        """Go on from this state. Importance and auxiliary heads that it lacks start afresh."""
        self.taken = int(state[PROGRESS]["position"])
        for kind, tensors in self.state().items():
            for name, tensor in tensors.items():
                if name in state[kind] or not name.startswith(("auxiliary_", "importance")):
                    tensor.copy_(state[kind][name])
