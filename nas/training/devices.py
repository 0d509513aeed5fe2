"""Which device trains, in what precision and memory layout."""

import math
import os

import psutil
import torch

from nas.network.layouts import BatchInner, Layout

LARGEST_BATCH_INNER_SIZE = 160
MOST_WORKERS = 61  # Windows allows no more
BYTES_PER_WORKER = 1_500_000_000
MOST_WORKERS_PER_GPU = 3
GPU_BYTES_PER_WORKER = 5 * 10**9
LARGEST_SHARED_SIZE = 64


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


def training_layout(device: torch.device, size: int, batch_size: int) -> Layout:
    """Batch-inner pays where oneDNN's x86 kernels meet small grids."""
    on_x86 = device.type == "cpu" and torch.cpu.get_capabilities()["architecture"] == "x86_64"
    # Torch keeps fp32 convolutions of a single group away from oneDNN.
    groups = math.gcd(batch_size, 4)
    if on_x86 and size <= LARGEST_BATCH_INNER_SIZE and groups > 1:
        return BatchInner(groups=groups)
    # MPS has a record of wrong channels-last gradients.
    return Layout(torch.contiguous_format if device.type == "mps" else torch.channels_last)


def cpu_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def automatic_workers(device: str, size: int) -> int:
    """One for each core of a CPU. On a GPU, a few take turns while others set up or are scored."""
    if device == "cpu":
        return max(
            1, min(MOST_WORKERS, cpu_cores(), psutil.virtual_memory().total // BYTES_PER_WORKER)
        )
    if not device.startswith("cuda") or size > LARGEST_SHARED_SIZE:
        return 1
    memory = torch.cuda.get_device_properties(device).total_memory
    return max(1, min(MOST_WORKERS_PER_GPU, cpu_cores(), memory // GPU_BYTES_PER_WORKER))
