"""Where a training starts, from scratch or from ImageNet, and all that follows from that."""

from nas.starts.imagenet import ImageNet
from nas.starts.limits import Limits
from nas.starts.scratch import Scratch
from nas.starts.start import Start

__all__ = ["STARTS", "ImageNet", "Limits", "Scratch", "Start"]

STARTS: dict[str, type[Start]] = {"scratch": Scratch, "pretrained": ImageNet}
"""By the value of `init=`. Each has a file of that name in `conf/init`."""
