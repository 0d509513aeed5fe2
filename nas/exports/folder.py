"""Exported networks: a folder with the tree, the weights, and what goes in and comes out."""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pi_heif
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load as parse_weights
from safetensors.torch import load_file, save
from torch import Tensor, nn

from nas.data.batches import Normalize
from nas.data.pictures import read_picture
from nas.data.preprocessing import Preprocessing, to_eight_bits, to_square
from nas.errors import UserError
from nas.exports import timm_alone
from nas.exports.card import model_card
from nas.exports.metadata import (
    ARCHITECTURE,
    CARD,
    FORMAT,
    INT8,
    METADATA,
    ONNX,
    PROGRAM,
    TIMM_CONFIG,
    WEIGHTS,
    read_metadata,
)
from nas.exports.origins import ORIGINS, START
from nas.exports.program import from_program, to_program
from nas.exports.runtime import runner
from nas.exports.verification import Reference
from nas.files import write_json, write_whole
from nas.network.plain import Network
from search_spaces import AnyArchitecture, Architecture, TimmModel


class Classifier(Network):
    """A trained network that knows its classes and how to prepare a picture."""

    def __init__(
        self, architecture: AnyArchitecture, classes: Sequence[str], preprocessing: Preprocessing
    ) -> None:
        super().__init__(architecture)
        self.classes = list(classes)
        self.preprocessing = preprocessing

    def preprocess(self, image: Any) -> Tensor:
        """A path, Pillow image or array as [channel, row, column], prepared as for training."""
        pixels = to_square(self._eight_bits(image), self.architecture.size)
        return Normalize(self.preprocessing)(torch.from_numpy(pixels)).contiguous()

    def to_image(self, image: Any) -> Image.Image | Tensor:
        """The same, for timm's transform: upright, of 8 bits and with the network's channels.

        Pillow has images of one channel or three. For any other number it is a tensor of 0 to 1.
        """
        images = self._eight_bits(image)
        if len(images) == 1:
            return images[0]
        return torch.from_numpy(to_square(images, self.architecture.size)).movedim(-1, 0) / 255

    def _eight_bits(self, image: Any) -> list[Image.Image]:
        bits, window = self.preprocessing.bits, self.preprocessing.window
        upright = read_picture(image, pillow_only=window is None)
        return to_eight_bits(upright, self.architecture.channels, bits, window)


def load(folder: str | PathLike[str]) -> Classifier:
    """The network exported to this folder, on the CPU and in eval mode."""
    path = Path(folder).expanduser()
    pi_heif.register_heif_opener()  # so that the user's `Image.open` takes what training took
    if (path / TIMM_CONFIG).is_file() and not (path / ARCHITECTURE).is_file():
        raise FileNotFoundError(
            f"{path} has no {ARCHITECTURE}; load it with "
            f"timm.create_model('local-dir:{path.as_posix()}', pretrained=True)"
        )
    for name in (ARCHITECTURE, WEIGHTS, METADATA):
        if not (path / name).is_file():
            raise FileNotFoundError(f"{path} has no {name}; exports are in RUN/export, e.g. best")
    metadata = read_metadata(path)
    try:
        architecture = Architecture.from_json((path / ARCHITECTURE).read_bytes())
        model = Classifier(architecture, metadata.classes, metadata.preprocessing)
        weights = load_file(path / WEIGHTS)
        if isinstance(model.architecture, TimmModel):
            weights = timm_alone.with_our_names(model, weights)
        model.load_state_dict(weights)
    except (ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise UserError(f"cannot load the export {path}: {str(error).splitlines()[0]}") from error
    return model.eval()


def write_plain(
    folder: Path,
    architecture: AnyArchitecture,
    weights: bytes,
    about: Mapping[str, Any],
    origins: Mapping[str, bytes] = {},
) -> None:
    """Write the three files that `load` reads, and a narrowed network's `origin_files`.

    `about` is the metadata, less its format. If the folder has this network already, whatever was
    added to it stays.
    """
    if isinstance(architecture, TimmModel):
        weights = save(timm_alone.with_timms_names(architecture, parse_weights(weights)))
    files = {ARCHITECTURE: architecture.to_json().encode(), WEIGHTS: weights, **origins}
    metadata = json.loads(json.dumps({"format": FORMAT, **about}))
    stored = _metadata_if_held(folder, files)
    if any(stored.get(key) != metadata[key] for key in ("format", "classes", "preprocessing")):
        # Metadata goes first and comes last, so a folder that loads is never a mix of two networks.
        for name in (METADATA, TIMM_CONFIG, ONNX, INT8, PROGRAM, CARD, ORIGINS, START):
            (folder / name).unlink(missing_ok=True)
        for name, content in files.items():
            write_whole(folder / name, content)
        write_json(folder / METADATA, metadata)
    elif stored | metadata != stored:
        write_json(folder / METADATA, stored | metadata)
        if (folder / CARD).exists():
            write_card(folder)


def add_formats(folder: Path, samples: Tensor | None = None) -> None:
    """Add timm's config, the ONNX and `torch.export` files and the model card to a plain export.

    Each is first reloaded and compared with the network, on random images and on `samples`, a
    batch of preprocessed ones. On a `MismatchError` nothing has been written.
    """
    # Imported here because timm and onnx take seconds to start, which `load` should not pay.
    from nas.exports.onnx_graph import to_onnx

    model = load(folder)
    reference, config = Reference(model, samples), _timm_config(model, folder / WEIGHTS)
    files = {}
    if config:
        files[TIMM_CONFIG] = json.dumps(config, indent=1).encode()
        reloaded = _through_timm(files[TIMM_CONFIG], folder / WEIGHTS)
        if isinstance(model.architecture, TimmModel):  # there, timm's transform does the resizing
            reloaded = nn.Sequential(model.resized, reloaded)
        reference.check(TIMM_CONFIG, reloaded)
    files |= {ONNX: to_onnx(model), PROGRAM: to_program(model)}
    run_onnx = runner(files[ONNX], torch.get_num_threads())
    reference.check(ONNX, lambda images: torch.from_numpy(run_onnx(images.numpy())))
    reference.check(PROGRAM, from_program(files[PROGRAM]))
    for name, content in files.items():
        write_whole(folder / name, content)
    write_card(folder)


def write_card(folder: Path) -> None:
    """From what the folder holds now."""
    architecture = Architecture.from_json((folder / ARCHITECTURE).read_bytes())
    about = json.loads((folder / METADATA).read_bytes())
    card = model_card(architecture, about, loads_in_timm=(folder / TIMM_CONFIG).exists())
    write_whole(folder / CARD, card)


def _metadata_if_held(folder: Path, files: Mapping[str, bytes]) -> dict[str, Any]:
    """The folder's metadata if it has just these files' contents, and otherwise none."""
    try:
        stored = json.loads((folder / METADATA).read_bytes())
        same = all((folder / name).read_bytes() == content for name, content in files.items())
    except OSError, ValueError:
        return {}
    return stored if same else {}


def _timm_config(model: Classifier, weights: Path) -> dict[str, Any] | None:
    """None for a timm model whose classifier in timm is more than one linear layer."""
    from nas.timm import config

    architecture, about = model.architecture, (model.classes, model.preprocessing)
    if not isinstance(architecture, TimmModel):
        return config(architecture, *about)
    if timm_alone.has_timms_names(load_file(weights)):
        return timm_alone.config(architecture, *about)
    return None


def _through_timm(config: bytes, weights: Path) -> nn.Module:
    import timm

    # timm reads files by their final names only, so the trial needs a folder of its own.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as trial:
        Path(trial, TIMM_CONFIG).write_bytes(config)
        shutil.copyfile(weights, Path(trial, WEIGHTS))
        return timm.create_model(f"local-dir:{trial}", pretrained=True).eval()
