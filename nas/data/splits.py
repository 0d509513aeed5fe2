"""Completing train, validation and test, with no image on two sides."""

from hashlib import blake2b

import numpy as np

from nas.data.dataset import Images
from nas.errors import UserError, some

FEW_IMAGES = 100
HELD_OUT_SHARE = 0.15
MOST_HELD_OUT = {"test": 10_000, "val": 5_000}


def complete_splits(
    given: dict[str, Images], classes: tuple[str, ...], seed: int
) -> tuple[dict[str, Images], list[str]]:
    """All three splits, and notes for the user on anything they might not expect."""
    splits, notes = dict(given), []
    if "val" in splits and "test" not in splits:
        splits["test"] = splits.pop("val")
        notes.append("the val folder is the test split; validation is cut from train")

    generator = np.random.default_rng(seed)
    total = len(splits["train"].labels)
    for name, most in MOST_HELD_OUT.items():
        if name not in splits:
            share = min(HELD_OUT_SHARE * total, most) / len(splits["train"].labels)
            splits["train"], splits[name] = _cut(splits["train"], share, generator)

    seen: set[bytes] = set()
    removed = 0
    for name in ("test", "val", "train"):
        digests = [
            blake2b(image.tobytes(), digest_size=16).digest() for image in splits[name].pixels
        ]
        unseen = np.array([digest not in seen for digest in digests], dtype=bool)
        splits[name] = splits[name].select(unseen)
        removed += int((~unseen).sum())
        seen.update(digests)
    if removed:
        notes.append(f"{removed:,} images removed, each identical to one in another split")

    trained = set(splits["train"].labels.tolist())
    if missing := [name for label, name in enumerate(classes) if label not in trained]:
        raise UserError(
            f"too few distinct images to fill train, validation and test in: {some(missing)}"
        )
    if not len(splits["val"].labels):
        raise UserError("every validation image is identical to a test image")
    if min(len(splits[name].labels) for name in MOST_HELD_OUT) < FEW_IMAGES:
        notes.append(
            f"with under {FEW_IMAGES} images to validate or test on, scores are mostly luck"
        )
    return splits, notes


def _cut(images: Images, share: float, generator: np.random.Generator) -> tuple[Images, Images]:
    """Hold out the same share, and at least one image, of every class."""
    held = np.zeros(len(images.labels), dtype=bool)
    for label in np.unique(images.labels):
        members = generator.permutation(np.flatnonzero(images.labels == label))
        held[members[: max(1, round(share * len(members)))]] = True
    return images.select(~held), images.select(held)
