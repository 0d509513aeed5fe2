"""A stand-in for a GPU: the meta device, with its values kept out of sight on the CPU.

Code takes every path that is not the CPU's, and really trains. As CUDA does, the stand-in refuses
an operation on tensors of two devices, and any traffic with the host while a graph is captured. A
graph replays the operations that it recorded on the memory that they used, without any Python of
the step's. CUDA's own kernels and streams are not tested by this.
"""

import math
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

META, CPU = torch.device("meta"), torch.device("cpu")
_TRANSFERS = ("copy_", "_to_copy", "to")
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")  # indices may be the host's
_READING = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
_WITHOUT_WORK = ("empty", "new_empty", "_unsafe_view", "detach")
_TENSORS_A_LAUNCH = 64  # of two lists, before CUDA 13


class MetaDevice(TorchDispatchMode):
    """Runs each operation on the CPU's copies of its meta tensors."""

    def __init__(self):
        super().__init__()
        self.capturing = None
        self.graphs = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        leaves = tree_leaves((args, kwargs))
        tensors = [each for each in leaves if isinstance(each, Tensor)]
        targets = [each for each in leaves if isinstance(each, torch.device)]
        if META not in targets and not any(tensor.is_meta for tensor in tensors):
            return func(*args, **kwargs)
        hosts = [tensor for tensor in tensors if not tensor.is_meta and tensor.ndim]
        if hosts and any(t.is_meta for t in tensors) and name not in (*_TRANSFERS, *_INDEXING):
            raise RuntimeError(f"{name} has tensors on two devices")
        if self.capturing is not None:
            _refuse_traffic(func, name, tensors, targets)

        values = {id(tensor): _values(tensor) for tensor in tensors}

        def lowered(each):
            is_meta = isinstance(each, torch.device) and each == META
            return CPU if is_meta else values[id(each)] if isinstance(each, Tensor) else each

        own_args, own_kwargs = tree_map(lowered, (args, kwargs))
        if self.capturing is not None:
            self.capturing.remember(values.values())
        if name == "to" and targets and targets[0] != args[0].device:
            result = func(*own_args, **own_kwargs).clone()
        else:
            result = func(*own_args, **own_kwargs)
        if self.capturing is not None and not func.is_view:
            self.capturing.calls.append((func, own_args, own_kwargs, result))
        given = {id(values[id(tensor)]): tensor for tensor in tensors}
        memory = {_key(values[id(t)]): t.untyped_storage() for t in tensors if t.is_meta}

        def lifted(each):
            if not isinstance(each, Tensor) or CPU in targets:
                return each
            return given[id(each)] if id(each) in given else _as_meta(each, memory)

        return tree_map(lifted, result)


def _refuse_traffic(func, name, tensors, targets):
    is_moving = name in _TRANSFERS and len({*targets, *(t.device for t in tensors)}) > 1
    if name in _INDEXING:  # a mask must be counted, and the host's indices sent
        is_moving = any(not t.is_meta or t.dtype == torch.bool for t in tensors[1:])
    elif any(tag in func.tags for tag in _READING):
        is_moving = True
    if is_moving:
        raise RuntimeError(f"{name} is not permitted when stream is capturing")


def _key(tensor):
    return tensor.untyped_storage()._cdata


def _like(tensor, storage):
    # A view of a parameter must be an ordinary tensor, also in inference mode.
    with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
        empty = torch.empty(0, dtype=tensor.dtype, device=storage.device)
        return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _values(tensor):
    if not tensor.is_meta:
        return tensor
    storage = tensor.untyped_storage()
    if not storage.nbytes():
        return torch.empty_like(tensor, device=CPU)
    return _like(tensor, storage.values)


def _as_meta(tensor, memory):
    if (storage := memory.get(_key(tensor))) is None:
        size = tensor.untyped_storage().nbytes()
        storage = memory[_key(tensor)] = torch.UntypedStorage(size, device=META)
        storage.values = tensor.untyped_storage()
    return _like(tensor, storage)


class _SentFromTheHost(TorchFunctionMode):
    """Torch drops numbers that are put straight on the meta device, so they go by the CPU."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.tensor and (device := kwargs.get("device")):
            return func(*args, **kwargs | {"device": CPU}).to(device)
        if func is Tensor.new_tensor:
            return torch.tensor(args[1], dtype=args[0].dtype).to(args[0].device)
        if func is Tensor.__getitem__ and args[0].is_meta:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            sent = (torch.tensor(i).long() if isinstance(i, list | range) else i for i in indices)
            return func(args[0], tuple(sent))
        return func(*args, **kwargs)


class Graph:
    """In the place of `torch.cuda.CUDAGraph`."""

    def __init__(self):
        self.calls, self.replays, self._before = [], 0, {}

    def remember(self, tensors):
        for tensor in tensors:
            if _key(tensor) not in self._before:
                self._before[_key(tensor)] = (
                    tensor.untyped_storage(),
                    tensor.untyped_storage().clone(),
                )

    def undo(self):
        """Capturing changes no value."""
        while self._before:
            _, (storage, values) = self._before.popitem()
            storage.copy_(values)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            for func, args, kwargs, recorded in self.calls:
                pairs = zip(*map(tree_leaves, (recorded, func(*args, **kwargs))), strict=True)
                for old, new in pairs:
                    if old is not None and _key(old) != _key(new):
                        old.copy_(new)

    def kernels(self):
        """How many a GPU would launch, by the operation's name.

        Each operation that touches values counts once, a convolution's backward pass once for each
        gradient, and a `_foreach_copy_` as CUDA runs it.
        """
        counts = Counter()
        for func, args, _, _ in self.calls:
            name = func.overloadpacket.__name__
            if name == "convolution_backward":
                counts[name] += sum(args[-1])
            elif name == "_foreach_copy_":
                counts[name] += _copies(*args[:2])
            elif not name.startswith(_WITHOUT_WORK):
                counts[name] += 1
        return counts


def _copies(targets, sources):
    """By the conditions of the fast path, in ATen's `ForeachUtils.h`."""

    def steps(tensor):
        return [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]

    def is_dense(tensor):
        return tensor.permute(tensor.dim_order()).is_contiguous()

    is_fast = all(len({each.dtype for each in side}) == 1 for side in (targets, sources)) and all(
        is_dense(target) and steps(target) == steps(source)
        for target, source in zip(targets, sources, strict=True)
    )
    return math.ceil(len(targets) / _TENSORS_A_LAUNCH) if is_fast else len(targets)


@contextmanager
def meta_device():
    """Within it, `META` holds values, and `torch.cuda.graph` captures what runs there."""
    device = MetaDevice()

    @contextmanager
    def capture(graph, **_):
        device.graphs.append(graph)
        device.capturing = graph
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        finally:
            device.capturing = None
            graph.undo()

    with pytest.MonkeyPatch.context() as patch, _SentFromTheHost(), device:
        patch.setattr(torch.cuda, "graph", capture)
        patch.setattr(torch.cuda, "CUDAGraph", Graph)
        for name in ("current_stream", "default_stream"):
            patch.setattr(torch.cuda, name, Mock())
        # Torch keeps lists of the devices that these two serve.
        patch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
        optimizers = sys.modules["torch.optim.optimizer"]
        patch.setattr(optimizers, "_get_fused_kernels_supported_devices", lambda: ["cpu", "meta"])
        yield device
