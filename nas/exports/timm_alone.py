"""A timm model's weights under timm's names, so that timm loads its export without this package.

Our module keeps timm's trunk under `stages.timm`, and has a `head` of its own.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from nas.data.preprocessing import Preprocessing
from nas.exports.verification import MismatchError, Reference
from nas.network.plain import Network
from nas.network.timm_models import timm_arguments
from search_spaces import TimmModel
from search_spaces.cost import input_shape

_TRUNK = "stages.timm."


def with_timms_names(architecture: TimmModel, ours: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights keep our names if timm's classifier is more than one linear layer."""
    import timm

    network = Network(architecture).eval()
    network.load_state_dict(ours)
    classes = architecture.head.classes
    model = timm.create_model(architecture.model, num_classes=classes, **_arguments(architecture))
    theirs = {name.removeprefix(_TRUNK): ours[name] for name in ours if name.startswith(_TRUNK)}
    try:
        # In some models the classifier is a 1x1 convolution. A few have two, and take their mean.
        for name, blank in model.state_dict().items():
            if name not in theirs:
                theirs[name] = ours[_in_our_head(name)].view_as(blank).clone()
        model.load_state_dict(theirs)
        Reference(network).check("timm's model", nn.Sequential(network.resized, model.eval()))
    except KeyError, RuntimeError, MismatchError:
        return dict(ours)
    return theirs


def has_timms_names(weights: Mapping[str, Tensor]) -> bool:
    return not any(name.startswith(_TRUNK) for name in weights)


def with_our_names(network: Network, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What `with_timms_names` was given."""
    if not has_timms_names(weights):
        return dict(weights)
    blanks, ours = network.state_dict(), {}
    for name, values in weights.items():
        if _TRUNK + name in blanks:
            ours[_TRUNK + name] = values
        else:
            ours[_in_our_head(name)] = values.view_as(blanks[_in_our_head(name)])
    return ours


def config(
    architecture: TimmModel, classes: Sequence[str], preprocessing: Preprocessing
) -> dict[str, Any]:
    """The contents of the folder's config.json."""
    from nas.timm import data_config

    about = {"num_classes": len(classes), "input_size": list(input_shape(architecture))}
    return {
        "architecture": architecture.model,
        "num_classes": len(classes),
        "label_names": classes,
        "model_args": _arguments(architecture),
        "pretrained_cfg": about | data_config(preprocessing),
    }


def _arguments(architecture: TimmModel) -> dict[str, Any]:
    channels, side, _ = input_shape(architecture)
    return timm_arguments(architecture.model, side, channels)


def _in_our_head(name: str) -> str:
    return f"head.{name.rpartition('.')[2]}"
