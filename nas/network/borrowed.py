"""timm's models as baselines, behind our own classifier, trained by our own step."""

from difflib import get_close_matches
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from nas.errors import UserError
from nas.network.plain import Network
from search_spaces import Head, Task
from search_spaces.architecture import Borrowed


def borrow(name: str, task: Task) -> Borrowed:
    """The description of timm's model on this task, with its cost counted as ours is."""
    import timm

    if name not in timm.list_models():
        close = "".join(
            f" (did you mean {n}?)" for n in get_close_matches(name, timm.list_models(), 1)
        )
        raise UserError(f"baselines: timm has no model {name!r}{close}")
    try:
        with torch.device("meta"):
            trunk = timm_trunk(name, task.size, task.channels).eval()
            with FlopCounterMode(display=False) as counter:
                _, features = trunk(torch.empty(1, task.channels, task.size, task.size)).shape
    except (RuntimeError, AssertionError, ValueError, TypeError, NotImplementedError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"baselines: timm's {name} does not work at {task.size} px ({reason})"
        ) from None
    return Borrowed(
        task.size,
        task.channels,
        (),
        Head(task.classes),
        parent=f"timm_{name}" if task.pretrained else "",
        model=name,
        features=features,
        flops=counter.get_total_flops() // 2,
        params=sum(parameter.numel() for parameter in trunk.parameters()),
    )


def timm_trunk(name: str, size: int, channels: int, **options: Any) -> nn.Module:
    import timm

    return timm.create_model(name, num_classes=0, **timm_arguments(name, size, channels), **options)


def timm_arguments(name: str, size: int, channels: int) -> dict[str, Any]:
    import timm

    has_fixed_size = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
    return {"in_chans": channels} | ({"img_size": size} if has_fixed_size else {})


class BorrowedNetwork(Network):
    def __init__(self, architecture: Borrowed) -> None:
        super().__init__(architecture)
        self.stages.add_module(
            "timm", timm_trunk(architecture.model, architecture.size, architecture.channels)
        )
        self.head = nn.Linear(architecture.features, architecture.head.classes)

    def forward_head(self, features: Tensor) -> Tensor:
        return self.head(features)  # timm has pooled them
