"""timm's ImageNet weights in our modules."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, cast

import torch
from PIL import Image, ImageOps
from safetensors.torch import save
from torch import Tensor, nn

from nas.errors import UserError
from nas.network.borrowed import BorrowedNetwork, timm_trunk
from nas.network.plain import Network
from search_spaces import Architecture, reference
from search_spaces.architecture import Borrowed
from search_spaces.knobs import PRETRAINED


class Pretrained(Network):
    classes: list[str]
    _transform: Callable[[Image.Image], Tensor]

    def preprocess(self, image: Image.Image) -> Tensor:
        """The picture as [channel, row, column], resized, cropped and scaled as timm does."""
        return self._transform(ImageOps.exif_transpose(image).convert("RGB"))


def pretrained(name: str, weights: str | PathLike[str] | None = None) -> Pretrained:
    """The network in eval mode, with weights from the Hugging Face hub or from timm's file."""
    if name not in PRETRAINED:
        raise UserError(
            f"{name!r} has no pretrained weights; the choices are {', '.join(PRETRAINED)}"
        )

    from timm import create_model
    from timm.data import ImageNetInfo, create_transform, resolve_data_config

    source = _download(PRETRAINED[name], weights, create_model)
    model = Pretrained(reference(name))
    copy_weights(source, model)
    model.classes = list(ImageNetInfo().label_descriptions())
    model._transform = create_transform(**resolve_data_config(model=source))
    return model.eval()


@torch.no_grad()
def adapted(
    tree: Architecture, mean: Sequence[float], std: Sequence[float], file: str | None
) -> bytes:
    """An uncut network's ImageNet weights, for images normalized this way, with a blank head."""
    from timm import create_model

    source: Any
    if isinstance(tree, Borrowed):
        source = _download(tree.model, None, partial(timm_trunk, size=tree.size, channels=3))
    else:
        # With its head, because only then does timm refuse the file of another network.
        source = _download(PRETRAINED[tree.parent], file, create_model)
        source.reset_classifier(0)
    about = source.pretrained_cfg
    if not isinstance(about["first_conv"], str):
        raise UserError(f"timm's {about['architecture']} has no single first layer")
    first = source.get_submodule(about["first_conv"])

    # What timm would make of an image is a multiple of ours, plus a constant.
    their_mean, their_std = torch.tensor([about["mean"], about["std"]])[..., None, None]
    our_mean, our_std = torch.tensor([mean, std])[..., None, None]
    constant = (first.weight * (our_mean - their_mean) / their_std).sum((1, 2, 3))
    kernel = first.weight * our_std / their_std
    first.weight.data = kernel if tree.channels == 3 else kernel.sum(1, keepdim=True)
    norm = next((m for m in source.modules() if isinstance(m, nn.BatchNorm2d)), None)
    if first.bias is not None:
        first.bias += constant
    elif norm is not None and norm.num_features == len(constant):
        cast(Tensor, norm.running_mean).sub_(constant)

    network = BorrowedNetwork(tree) if isinstance(tree, Borrowed) else Network(tree)
    copy_weights(source, network.stages)
    for parameter in network.head.parameters():
        parameter.zero_()
    return save(network.state_dict())


def _download(
    name: str, file: str | PathLike[str] | None, create: Callable[..., nn.Module]
) -> nn.Module:
    overlay = {"file": str(Path(file).expanduser())} if file else None
    try:
        return create(name, pretrained=True, pretrained_cfg_overlay=overlay)
    except Exception as error:  # the hub's client raises many kinds
        where = file or "the Hugging Face hub"
        advice = "" if file else "; weights=FILE takes timm's model.safetensors"
        reason = str(error).partition("\n")[0]
        raise UserError(f"cannot load timm/{name} from {where} ({reason}){advice}") from error


def copy_weights(source: nn.Module, target: nn.Module) -> None:
    """The families list their layers in timm's order, so only the names differ."""
    values = source.state_dict().values()
    target.load_state_dict(dict(zip(target.state_dict(), values, strict=True)))
