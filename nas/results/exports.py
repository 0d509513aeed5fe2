"""Exported networks: a folder with the tree, the weights, and what goes in and comes out."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from nas.data.batches import Normalize
from nas.data.dataset import Dataset
from nas.data.preprocessing import Preprocessing, to_pixels
from nas.errors import UserError
from nas.files import write_json, write_whole
from nas.network.plain import Network
from nas.results.store import Store
from nas.training.job import Job
from search_spaces import Architecture, cost

FORMAT = 1
ARCHITECTURE, WEIGHTS, METADATA = "architecture.json", "model.safetensors", "metadata.json"


class Classifier(Network):
    """A trained network that knows its classes and how to prepare a picture."""

    def __init__(
        self, architecture: Architecture, classes: Sequence[str], preprocessing: Preprocessing
    ) -> None:
        super().__init__(architecture)
        self.classes = list(classes)
        self.preprocessing = preprocessing

    def preprocess(self, image: Image.Image) -> Tensor:
        """The picture as [channel, row, column], prepared as the training images were."""
        pixels = to_pixels(image, self.architecture.size, self.architecture.channels)
        return Normalize(self.preprocessing)(torch.from_numpy(pixels)).contiguous()


def load(folder: str | PathLike[str]) -> Classifier:
    """The network exported to this folder, on the CPU and in eval mode."""
    path = Path(folder).expanduser()
    for name in (ARCHITECTURE, WEIGHTS, METADATA):
        if not (path / name).is_file():
            raise FileNotFoundError(f"{path} has no {name}; exports are in RUN/export, e.g. best")
    try:
        metadata = json.loads((path / METADATA).read_bytes())
        if metadata["format"] != FORMAT:
            raise ValueError(f"it has format {metadata['format']}; this release reads {FORMAT}")
        model = Classifier(
            Architecture.from_json((path / ARCHITECTURE).read_bytes()),
            metadata["classes"],
            Preprocessing(**metadata["preprocessing"]),
        )
        model.load_state_dict(load_file(path / WEIGHTS))
    except (ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise UserError(f"cannot load the export {path}: {str(error).splitlines()[0]}") from error
    return model.eval()


def export(folder: Path, job: Job, store: Store, dataset: Dataset) -> dict[str, Any]:
    """Write a stored training to the folder, and return its cost and scores."""
    outcome = store.get(job)
    assert outcome is not None
    facts = {
        "fingerprint": job.architecture.fingerprint,
        **cost(job.architecture)._asdict(),
        "images": job.images,
        "seed": job.seed,
        "val_accuracy": outcome.val_accuracy,
        "test_accuracy": outcome.test_accuracy if job.test else None,
    }
    write_whole(folder / ARCHITECTURE, job.architecture.to_json())
    write_whole(folder / WEIGHTS, store.weights(job).read_bytes())
    about = {"classes": dataset.classes, "preprocessing": asdict(dataset.preprocessing)}
    write_json(folder / METADATA, {"format": FORMAT, **about, **facts})
    return facts
