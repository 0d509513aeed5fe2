"""The inference form as a `torch.export` archive, and the way back."""

import io
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from nas.network.inference import for_inference
from nas.network.plain import Network
from search_spaces.cost import image_shape


def to_program(network: Network) -> bytes:
    """An archive for any batch size, made of torch's public operations."""
    example = torch.zeros(2, *image_shape(network.architecture))  # a batch of 1 would stay fixed
    batch = torch.export.Dim("batch")
    model = for_inference(network)
    for buffer in model.buffers():  # torch warns when it saves any other order
        buffer.data = buffer.contiguous()
    program = torch.export.export(model, (example,), dynamic_shapes=[{0: batch}])
    program.example_inputs = None  # the one part that torch would pickle
    archive = io.BytesIO()
    torch.export.save(program, archive)
    return archive.getvalue()


def from_program(content: bytes) -> Callable[[Tensor], Tensor]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")  # torch 2.11's own
        return torch.export.load(io.BytesIO(content)).module()
