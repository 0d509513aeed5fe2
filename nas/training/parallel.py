"""Data-parallel training under `torchrun`. In a lone process, all of this does nothing."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed

from nas.errors import UserError

# The other processes wait while the first one decodes the images, or scores and exports.
_PATIENCE = timedelta(hours=24)


def rank() -> int:
    return distributed.get_rank() if _joined() else 0


def world_size() -> int:
    return distributed.get_world_size() if _joined() else 1


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def own_device(device: str) -> torch.device:
    """Under `torchrun`, each process has a GPU of its own."""
    if _joined() and device.startswith("cuda"):
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device(device)


@contextmanager
def process_group(device: str) -> Iterator[torch.device]:
    """Join the other processes, if `torchrun` started this one, and yield its own device."""
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield torch.device(device)
        return
    on_gpu = device.startswith("cuda")
    own = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else device)
    if on_gpu:
        if own.index >= (count := torch.cuda.device_count()):
            raise UserError(f"torchrun started more processes than the {count} GPUs here")
        torch.cuda.set_device(own)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=_PATIENCE)
    yield own
    # Gloo's thread lets go of the last message's tensors late, and aborts if Python is ending then.
    distributed.barrier()
    distributed.destroy_process_group()


def average(tensors: Iterable[Tensor]) -> None:
    """Replace each tensor by its mean over the processes."""
    if world_size() > 1:
        for tensor in tensors:
            distributed.all_reduce(tensor)
            tensor /= world_size()


def anywhere(condition: bool) -> bool:
    """Whether it holds in any of the processes. No GPU is waited for."""
    if world_size() == 1:
        return condition
    count = torch.tensor(int(condition))
    distributed.all_reduce(count)
    return bool(count)


def from_first[T](value: T) -> T:
    """The first process's value, once that process has come this far."""
    values = [value]
    if world_size() > 1:
        distributed.broadcast_object_list(values, device=torch.device("cpu"))
    return values[0]
