"""What a worker is asked for, and what it answers."""

import hashlib
import json
from dataclasses import asdict, dataclass

from nas.training.recipe import Augmentation, Recipe
from search_spaces import Architecture


@dataclass(frozen=True)
class Job:
    architecture: Architecture
    data: str
    """The data set's fingerprint."""
    augmentation: Augmentation
    recipe: Recipe
    images: int
    """The length of the training, in images seen."""
    seed: int
    test: bool = False
    """Whether the finished network is also run on the test split."""
    keep_weights: bool = False

    @property
    def identity(self) -> dict[str, object]:
        """Everything that the outcome depends on."""
        return {
            "fingerprint": self.architecture.fingerprint,
            "data": self.data,
            "augmentation": asdict(self.augmentation),
            "recipe": asdict(self.recipe),
            "init": "scratch",
            "images": self.images,
            "seed": self.seed,
            "test": self.test,
        }

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Outcome:
    """Scores are those of the plain module in fp32. A failed training has only `failure`."""

    seconds: float
    failure: str | None = None
    val_accuracy: float = 0.0
    val_loss: float = 0.0
    test_hits: str = ""
    """A 1 for each test image that was classified correctly, and a 0 for each other."""

    @property
    def hits(self) -> list[bool]:
        return [hit == "1" for hit in self.test_hits]

    @property
    def test_accuracy(self) -> float:
        return self.test_hits.count("1") / len(self.test_hits)
