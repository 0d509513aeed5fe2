"""The trained networks that a worker's trainings start from."""

from functools import cached_property

import torch
from safetensors.torch import load_file
from torch import Tensor

from nas.data.batches import Split
from nas.network.plain import Network
from nas.training.distillation import Teacher
from nas.training.inheritance import Echo, Importance, importance, inherited
from nas.training.initialization import initialized
from nas.training.job import Job
from nas.training.store import Store
from search_spaces import AnyArchitecture, Architecture, TimmModel
from search_spaces.assembly import uncut

_PIXELS = 512 * 107**2  # of all the images that a cut is fitted on
_FEWEST_IMAGES = 96


class Parents:
    def __init__(self, store: Store, train: Split, dtype: torch.dtype) -> None:
        self._store, self._train, self._dtype = store, train, dtype
        self._device = train.labels.device
        self._importance: dict[str, Importance] = {}

    def start(self, job: Job) -> tuple[Network, Teacher | None]:
        network, echoes = self._cut(job)
        if not job.recipe.distill:
            return network, None
        return network, Teacher(self._load(job, uncut(job.architecture)), echoes)

    def _cut(self, job: Job) -> tuple[Network, list[Echo]]:
        tree = job.architecture
        if isinstance(tree, TimmModel) or tree == uncut(tree):
            return self._load(job, tree), []
        images, _ = self._sample
        mixed = self._dtype == torch.bfloat16  # fp16 would lose the small gradients
        with torch.autocast(self._device.type, torch.bfloat16, mixed, cache_enabled=False):
            if job.init not in self._importance:
                self._importance[job.init] = importance(
                    self._frozen(job, uncut(tree)), *self._sample
                )
            parent = self._frozen(job, uncut(tree, same_resolution=True))
            return inherited(tree, parent, self._importance[job.init], images)

    def _load(self, job: Job, tree: AnyArchitecture) -> Network:
        network = initialized(tree, "random")
        network.load_state_dict(load_file(self._store.start(job)))
        return network.to(self._device)

    def _frozen(self, job: Job, tree: Architecture) -> Network:
        return self._load(job, tree).eval().requires_grad_(False)

    @cached_property
    def _sample(self) -> tuple[Tensor, Tensor]:
        return self._train.sample(max(_FEWEST_IMAGES, _PIXELS // self._train.size**2))
