"""A baseline of timm's as it was trained, in a folder that timm alone can load."""

from collections.abc import Sequence
from pathlib import Path

import timm
from safetensors.torch import load_file, save_file

from nas.data.preprocessing import Preprocessing
from nas.exports.folder import TIMM_CONFIG, WEIGHTS
from nas.exports.verification import Reference
from nas.files import staged_folder, write_json
from nas.network.borrowed import BorrowedNetwork, timm_arguments
from nas.timm import data_config
from search_spaces.architecture import Borrowed


def write_rival(
    folder: Path, tree: Borrowed, weights: Path, classes: Sequence[str], scale: Preprocessing
) -> None:
    """On a `MismatchError` nothing has been written."""
    network = BorrowedNetwork(tree).eval()
    network.load_state_dict(load_file(weights))
    arguments = timm_arguments(tree.model, tree.size, tree.channels)
    model = timm.create_model(tree.model, num_classes=len(classes), **arguments)
    state = network.get_submodule("stages.timm").state_dict()
    shapes = {name: t.shape for name, t in model.state_dict().items() if name not in state}
    # In some models the classifier is a 1x1 convolution. A few have two, and take their mean.
    for name, shape in shapes.items():
        state[name] = network.head.state_dict()[name.rpartition(".")[2]].view(shape).clone()
    about = {"num_classes": len(classes), "input_size": [tree.channels, tree.size, tree.size]}
    config = {
        "architecture": tree.model,
        "num_classes": len(classes),
        "label_names": classes,
        "model_args": arguments,
        "pretrained_cfg": about | data_config(scale),
    }
    with staged_folder(folder) as partial:
        save_file(state, partial / WEIGHTS)
        write_json(partial / TIMM_CONFIG, config)
        reloaded = timm.create_model(f"local-dir:{partial}", pretrained=True).eval()
        Reference(network).check(TIMM_CONFIG, reloaded)
