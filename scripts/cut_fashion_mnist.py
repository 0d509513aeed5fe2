"""Cut the bundled subset from the four official Fashion-MNIST files.

    python scripts/cut_fashion_mnist.py FOLDER_WITH_THE_GZ_FILES

It keeps the first images of each class, so no model or score has a say in the choice.
"""

import argparse
import gzip
import lzma
from pathlib import Path

import numpy as np

from nas.data.fashion_subset import CLASSES, FOLDER, SIZE

# The bundled split, the official files' prefix, and the images per class.
CUTS = (("train", "train", 1300), ("test", "t10k", 250))


def cut(official: Path, prefix: str, per_class: int) -> bytes:
    def read(name: str, header: int) -> np.ndarray:
        raw = gzip.decompress((official / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(raw, np.uint8, offset=header)

    pixels, labels = read("images-idx3", 16).reshape(-1, SIZE * SIZE), read("labels-idx1", 8)
    return b"".join(pixels[labels == label][:per_class].tobytes() for label in range(len(CLASSES)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Cut the bundled Fashion-MNIST subset.")
    parser.add_argument("official", type=Path, help="the folder with the four .gz files")
    official = parser.parse_args().official
    # Pixels depend on their neighbour's brightness and not on their position in the file.
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 9 | lzma.PRESET_EXTREME, "lc": 4, "pb": 0}]
    for split, prefix, per_class in CUTS:
        path = FOLDER / f"fashion_mnist_{split}.xz"
        path.write_bytes(lzma.compress(cut(official, prefix, per_class), filters=filters))
        print(f"{path.name}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
