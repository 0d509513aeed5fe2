"""timm's ImageNet weights in our modules."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

from PIL import Image, ImageOps
from torch import Tensor, nn

from nas.errors import UserError
from nas.network.plain import Network
from search_spaces import reference

TIMM_NAMES = {
    "inception_v3": "inception_v3.tv_in1k",
    "inception_v4": "inception_v4.tf_in1k",
    "inception_resnet_v2": "inception_resnet_v2.tf_in1k",
}


class Pretrained(Network):
    classes: list[str]
    _transform: Callable[[Image.Image], Tensor]

    def preprocess(self, image: Image.Image) -> Tensor:
        """The picture as [channel, row, column], resized, cropped and scaled as timm does."""
        return self._transform(ImageOps.exif_transpose(image).convert("RGB"))


def pretrained(name: str, weights: str | PathLike[str] | None = None) -> Pretrained:
    """The network in eval mode, with weights from the Hugging Face hub or from timm's file."""
    if name not in TIMM_NAMES:
        raise UserError(
            f"{name!r} has no pretrained weights; the choices are {', '.join(TIMM_NAMES)}"
        )

    import timm
    from timm.data import ImageNetInfo, create_transform, resolve_data_config

    overlay = {"file": str(Path(weights).expanduser())} if weights else None
    try:
        source = timm.create_model(
            TIMM_NAMES[name], pretrained=True, pretrained_cfg_overlay=overlay
        )
    except Exception as error:  # the hub's client raises many kinds
        where = weights or "the Hugging Face hub; weights=FILE takes timm's model.safetensors"
        reason = str(error).partition("\n")[0]
        raise UserError(f"cannot load timm/{TIMM_NAMES[name]} from {where} ({reason})") from error
    model = Pretrained(reference(name))
    copy_weights(source, model)
    model.classes = list(ImageNetInfo().label_descriptions())
    model._transform = create_transform(**resolve_data_config(model=source))
    return model.eval()


def copy_weights(source: nn.Module, target: Network) -> None:
    """The families list their layers in timm's order, so only the names differ."""
    values = source.state_dict().values()
    target.load_state_dict(dict(zip(target.state_dict(), values, strict=True)))
