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

from nas.errors import UserError, users_fault
from nas.network.copying import copy_weights
from nas.network.plain import Network
from nas.network.timm_models import timm_arguments, timm_trunk
from search_spaces import AnyArchitecture, TimmModel, reference
from search_spaces.knobs import PRETRAINED


class Pretrained(Network):
    """A published network with its ImageNet weights, classes and preprocessing."""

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

    from timm.data import ImageNetInfo, create_transform, resolve_data_config

    model = Pretrained(reference(name))
    about = _fill(model, name, weights)
    model.classes = list(ImageNetInfo().label_descriptions())
    model._transform = create_transform(**resolve_data_config(pretrained_cfg=about))
    return model.eval()


@torch.no_grad()
def adapted(
    tree: AnyArchitecture, mean: Sequence[float], std: Sequence[float], file: str | None
) -> bytes:
    """A published network's ImageNet weights, for images normalized this way, with a blank head."""
    from timm import create_model

    if isinstance(tree, TimmModel):
        network = Network(tree)
        side = tree.resize or tree.size
        if file:  # only with its head does timm refuse the file of another network
            with_head = partial(create_model, **timm_arguments(tree.model, side, 3))
            _download(tree.model, file, with_head)
        trunk: Any = _download(tree.model, file, partial(timm_trunk, size=side, channels=3))
        about = trunk.pretrained_cfg
        if not isinstance(about["first_conv"], str):
            raise UserError(f"timm's {about['architecture']} has no single first layer")
        first = trunk.get_submodule(about["first_conv"])
        receiver = network.stages.get_submodule("timm")
    else:
        network = Network(reference(tree.parent, channels=tree.channels, classes=tree.head.classes))
        published = Network(reference(tree.parent))
        about, trunk = _fill(published, tree.parent, file), published.stages
        first = next(module for module in trunk.modules() if isinstance(module, nn.Conv2d))
        receiver = network.stages

    # What timm would make of an image is a multiple of ours, plus a constant.
    their_mean, their_std = torch.tensor([about["mean"], about["std"]])[..., None, None]
    our_mean, our_std = torch.tensor([mean, std])[..., None, None]
    constant = (first.weight * (our_mean - their_mean) / their_std).sum((1, 2, 3))
    kernel = first.weight * our_std / their_std
    first.weight.data = kernel if tree.channels == 3 else kernel.sum(1, keepdim=True)
    norm = next((m for m in trunk.modules() if isinstance(m, nn.BatchNorm2d)), None)
    if first.bias is not None:
        first.bias += constant
    elif norm is not None and norm.num_features == len(constant):
        cast(Tensor, norm.running_mean).sub_(constant)

    receiver.load_state_dict(trunk.state_dict())
    for parameter in network.head.parameters():
        parameter.zero_()
    return save(network.state_dict())


def _fill(model: Network, name: str, file: str | PathLike[str] | None) -> dict[str, Any]:
    """Give a published network timm's weights. Returns what timm says about those."""
    from timm import create_model

    source: Any = _download(PRETRAINED[name], file, create_model)
    with users_fault(f"timm's {PRETRAINED[name]} is not our {name}: "):
        copy_weights(source, model)
    return dict(source.pretrained_cfg)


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
