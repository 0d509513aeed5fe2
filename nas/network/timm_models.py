"""timm's models without their classifiers: what they cost, and their modules."""

from collections import OrderedDict
from difflib import get_close_matches
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from nas.errors import UserError
from search_spaces import Head, Task, TimmModel
from search_spaces.cost import input_shape


def timm_model(name: str, task: Task, resize: int | None = None) -> TimmModel:
    """The description of timm's model on this task, with its cost counted as ours is.

    `resize` is the side that it first scales the task's images to.
    """
    _check_name(name)
    side = resize or task.size
    try:
        with torch.device("meta"):
            trunk = timm_trunk(name, side, task.channels).eval()
            with FlopCounterMode(display=False) as counter:
                _, features = trunk(torch.empty(1, task.channels, side, side)).shape
    except (RuntimeError, AssertionError, ValueError, TypeError, NotImplementedError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(f"timm's {name} does not work at {side} px ({reason})") from None
    return TimmModel(
        model=name,
        size=task.size,
        channels=task.channels,
        head=Head(task.classes),
        features=features,
        flops=counter.get_total_flops() // 2,
        params=sum(parameter.numel() for parameter in trunk.parameters()),
        resize=None if side == task.size else side,
        parent=f"timm_{name}" if task.pretrained else "",
    )


def published_task(name: str) -> Task:
    """The images that timm made the model for, and ImageNet's classes."""
    import timm

    _check_name(name)
    about = timm.get_pretrained_cfg(name)
    channels, _, size = about.input_size if about else (3, 224, 224)
    return Task(size, channels, 1000)


def timm_stages(architecture: TimmModel) -> nn.Sequential:
    """From resized images to pooled features, with timm's own initialization."""
    _check_name(architecture.model)  # it may come from a file, and timm would take "hf-hub:..."
    channels, side, _ = input_shape(architecture)
    return nn.Sequential(OrderedDict(timm=timm_trunk(architecture.model, side, channels)))


def timm_trunk(name: str, size: int, channels: int, **options: Any) -> nn.Module:
    import timm

    return timm.create_model(name, num_classes=0, **timm_arguments(name, size, channels), **options)


def timm_arguments(name: str, size: int, channels: int) -> dict[str, Any]:
    import timm

    has_fixed_size = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
    return {"in_chans": channels} | ({"img_size": size} if has_fixed_size else {})


def _check_name(name: str) -> None:
    import timm

    if name not in timm.list_models():
        close = get_close_matches(name, timm.list_models(), 1)
        advice = f" (did you mean {close[0]}?)" if close else ""
        raise UserError(f"timm has no model {name!r}{advice}")
