"""Traces training steps for the memory layouts that are reported to give wrong gradients."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from trees import random_tree

import nas
from nas.network.fused import Fused
from nas.network.layouts import Layout
from nas.network.timm_models import timm_model
from nas.training.initialization import initialized
from search_spaces import Task, reference
from search_spaces.auxiliary import auxiliary_heads
from search_spaces.cost import image_shape

ON_CUDA, ON_MPS = Layout(), Layout(torch.contiguous_format)


class ChannelsLastGradients(TorchDispatchMode):
    """Collects the backward operations on windows that are given channels-last strides."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.__name__
        if "backward" in name and ("pool" in name or "convolution" in name):
            grids = [t for t in tree_leaves(args) if isinstance(t, torch.Tensor) and t.ndim == 4]
            if any(t.shape[1] > 1 and t.stride(1) < t.stride(3) for t in grids):
                self.names.add(name)
        return func(*args, **(kwargs or {}))


def networks():
    v3 = reference("inception_v3", size=107, classes=2, width=0.05)
    yield v3, {i: nas.build(head) for i, head in auxiliary_heads(v3, 1, norm=True).items()}
    for name in ("test_resnet", "mobilenetv3_small_050"):  # the first has strided average pools
        yield timm_model(name, Task(32, 3, 2)), {}
    for seed in range(10):
        yield random_tree(seed), {}


@pytest.mark.parametrize(("layout", "forbidden"), [(ON_CUDA, "avg_pool"), (ON_MPS, "")])
def test_no_gradient_takes_a_layout_that_is_unsafe_on_its_device(layout, forbidden):
    for architecture, auxiliary in networks():
        network = initialized(architecture, "random")
        fused = Fused(network, layout, torch.float32, auxiliary=auxiliary)
        images = torch.randn(4, *image_shape(architecture)).to(memory_format=torch.channels_last)
        loss = sum(logits.square().sum() for logits in fused(images))
        with ChannelsLastGradients() as trace:
            fused.parameters.backward(loss)
        assert not [name for name in trace.names if forbidden in name], architecture


def test_the_trace_sees_a_plain_channels_last_loop():
    network = nas.build(reference("inception_v3", size=32, classes=2, width=0.05))
    loss = network(torch.randn(4, 3, 32, 32).to(memory_format=torch.channels_last)).sum()
    with ChannelsLastGradients() as trace:
        loss.backward()
    assert any("avg_pool" in name for name in trace.names)
