"""Which device trains, in what precision and memory layout."""

import math
from itertools import cycle, islice

import torch

from nas.machine import cpu_cores, memory_bytes
from nas.network.layouts import Layout

LARGEST_BATCH_INNER_SIZE = 160
BYTES_PER_WORKER = 1_500_000_000
MOST_WORKERS_PER_GPU = 3
GPU_BYTES_PER_WORKER = 5 * 10**9
LARGEST_SHARED_SIZE = 64
_LIGHT_BATCH_PIXELS = 128 * 100**2  # above it, activations outweigh the libraries
_SHARE_FOR_IMAGES = 0.5
_PRECISIONS = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}


def training_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has it, fp16 on older GPUs with tensor cores, otherwise fp32."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return {7: torch.float16}.get(
            generation, torch.float32 if generation < 7 else torch.bfloat16
        )
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"):
            return torch.bfloat16
    return torch.float32


def describe(device: torch.device) -> str:
    """The hardware's name, and the precision that it trains in."""
    name = device.type
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    elif device.type == "cpu":
        name = torch.cpu.get_capabilities().get("cpu_name") or name
    return f"{name}, {_PRECISIONS[training_dtype(device)]}"


def training_layout(device: torch.device, size: int, batch_size: int) -> Layout:
    """Batch-inner pays where oneDNN's x86 kernels meet small grids."""
    if device.type == "cpu" and torch.cpu.get_capabilities()["architecture"] == "x86_64":
        from nas.network.x86 import BatchInner, Compiled  # nothing else needs Numba

        # Torch keeps fp32 convolutions of a single group away from oneDNN.
        groups = math.gcd(batch_size, 4)
        suits_batch_inner = size <= LARGEST_BATCH_INNER_SIZE and groups > 1
        return BatchInner(groups=groups) if suits_batch_inner else Compiled()
    # MPS has a record of wrong channels-last gradients.
    return Layout(torch.contiguous_format if device.type == "mps" else torch.channels_last)


def room_for_images(device: torch.device) -> float:
    """The bytes of decoded images above which they are streamed."""
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        return _SHARE_FOR_IMAGES * memory / MOST_WORKERS_PER_GPU
    # Workers on a CPU share the mapped file, while MPS would hold a second copy beside it.
    return _SHARE_FOR_IMAGES * memory_bytes() / (1 if device.type == "cpu" else 4)


def worker_devices(device: str, size: int, batch_size: int, count: int | None = None) -> list[str]:
    """A device for each worker, spread over all visible GPUs unless one is named.

    Without `count`, a CPU gets one worker a core. On a GPU, a few take turns while others set up
    or are scored.
    """
    places = (
        [f"cuda:{i}" for i in range(torch.cuda.device_count())] if device == "cuda" else [device]
    )
    if count:
        return list(islice(cycle(places), count))
    load = max(1, batch_size * size**2 / _LIGHT_BATCH_PIXELS) if device == "cpu" else 2
    most = max(1, min(cpu_cores(), int(memory_bytes() / (load * BYTES_PER_WORKER))))
    if device == "cpu":
        return places * most
    if device == "mps" or size > LARGEST_SHARED_SIZE:
        return places
    fitting = {
        place: torch.cuda.get_device_properties(place).total_memory // GPU_BYTES_PER_WORKER
        for place in places
    }
    more = [
        place
        for turn in range(1, MOST_WORKERS_PER_GPU)
        for place in places
        if fitting[place] > turn
    ]
    return places + more[: max(0, most - len(places))]
