"""Which device trains, in what precision and memory layout."""

import os

import torch

from nas.network.layouts import BatchInner, ChannelsLast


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


def training_layout(device: torch.device, dtype: torch.dtype, batch_size: int) -> ChannelsLast:
    if device.type == "cpu" and dtype == torch.bfloat16:
        return BatchInner(groups=1)
    return ChannelsLast()


def cpu_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
