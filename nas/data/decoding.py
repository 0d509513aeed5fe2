"""Decoding pictures on all cores, straight into one file of pixels."""

import io
import os
import signal
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from tqdm import tqdm

from nas.data.cache import check_space
from nas.data.preprocessing import to_pixels
from nas.errors import UserError

_UNREADABLE = Exception  # each of Pillow's decoders raises its own kinds
_MOST_SPARSE_BITS = 14
_SECONDS_WORTH_WORKERS = 2.0
_BYTES_AT_ONCE = 2**24


class Span(NamedTuple):
    """An image file's bytes, inside a larger file."""

    path: Path
    start: int
    length: int


Picture = str | Span | NDArray[np.uint8]


class Decoded(NamedTuple):
    shape: list[int]
    original_size: str
    identities: list[int]
    """For each image, the first one that has the same pixels."""
    unreadable: list[tuple[int, str]]
    bits: int


class _Target(NamedTuple):
    path: Path
    size: int
    channels: int
    bits: int


class _Outcome(NamedTuple):
    digest: bytes = b""
    size: tuple[int, int] = (0, 0)
    coloured: bool = False
    peak: int = 0
    """The largest value of a 16-bit image."""
    failure: str = ""


def spool(contents: Iterable[bytes], count: int, scratch: Path) -> list[Span]:
    """Put files that only this process can reach where the workers can read them."""
    path, spans = scratch / "spool", []
    with path.open("wb") as file:
        for content in _progress(contents, count, "Unpacking"):
            spans.append(Span(path, file.tell(), file.write(content)))
    return spans


def typical_side(pictures: Sequence[Picture]) -> int:
    sides = []
    for picture in pictures[:: 1 + len(pictures) // 200]:
        with suppress(_UNREADABLE), _open(picture) as image:  # decoding lists the unreadable
            sides.append(min(image.size))
    return max(8, median_low(sides or [8]))


def decode(pictures: Sequence[Picture], size: int, path: Path, bits: int = 16) -> Decoded:
    """Write the bytes [image, row, column, channel], with one channel if all images are grey."""
    channels = 1 if all(isinstance(p, np.ndarray) and p.shape[2] == 1 for p in pictures) else 3
    count, length = len(pictures), size * size * channels
    check_space(path.parent, count * length, f"decoding {count:,} images at data.size={size}")
    with path.open("wb") as file:
        file.truncate(count * length)

    target = _Target(path, size, channels, bits)
    outcomes = list(_progress(_decode_all(pictures, target), count, "Decoding"))
    used = max(outcome.peak for outcome in outcomes).bit_length()
    if bits == 16 and 0 < used <= _MOST_SPARSE_BITS:
        # A 12-bit camera's pictures would be left with 16 levels of grey.
        return decode(pictures, size, path, max(8, used))
    if channels == 3 and not any(outcome.coloured for outcome in outcomes):
        _keep_first_channel(path)
        channels = 1
    first: dict[bytes, int] = {}
    return Decoded(
        [count, size, size, channels],
        _describe([outcome.size for outcome in outcomes if not outcome.failure] or [(0, 0)]),
        [first.setdefault(outcome.digest, row) for row, outcome in enumerate(outcomes)],
        [(row, outcome.failure) for row, outcome in enumerate(outcomes) if outcome.failure],
        bits,
    )


def _decode_all(pictures: Sequence[Picture], target: _Target) -> Iterator[_Outcome]:
    # Unlike multiprocessing's workers, loky's do not import the main script, and torch with it.
    from joblib.externals import loky

    # Workers take a while to start, so this process finds out first whether they are worth it.
    done, start, cores = 0, time.monotonic(), loky.cpu_count()
    while done < len(pictures):
        batch = pictures[done : done + min(done + 1, 256)]
        yield from _decode_some(batch, done, target)
        done += len(batch)
        elapsed = time.monotonic() - start
        left = elapsed / done * (len(pictures) - done)
        if cores > 1 and min(left, 10 * elapsed) > _SECONDS_WORTH_WORKERS:
            break
    else:
        return

    step = min(512, 1 + int(done / elapsed / 4))
    workers = loky.ProcessPoolExecutor(
        min(cores, 1 + (len(pictures) - done) // step),
        initializer=_follow,
        initargs=(os.getpid(),),
        env={"OPENBLAS_NUM_THREADS": "1"},
    )
    try:
        batches = [
            workers.submit(_decode_some, pictures[row : row + step], row, target)
            for row in range(done, len(pictures), step)
        ]
        for future in batches:
            yield from future.result()
    except loky.BrokenProcessPool:
        raise UserError("a process that decodes images was killed; is memory short?") from None
    finally:
        workers.shutdown(kill_workers=True)


def _follow(parent: int) -> None:
    """End with the parent, even if it is killed, and leave Ctrl-C to it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _decode_some(pictures: Sequence[Picture], row: int, target: _Target) -> list[_Outcome]:
    outcomes, length = [], target.size**2 * target.channels
    with target.path.open("r+b") as file:
        file.seek(row * length)
        for picture in pictures:
            try:
                raw, original, peak = _pixels(picture, target)
            except MemoryError:
                raise
            except _UNREADABLE as error:
                reason = getattr(error, "strerror", None) or str(error) or "damaged"
                unknown = isinstance(error, UnidentifiedImageError)
                outcomes.append(_Outcome(failure="not an image" if unknown else reason))
                file.write(bytes(length))
                continue
            file.write(raw)
            coloured = target.channels == 3 and not raw[::3] == raw[1::3] == raw[2::3]
            outcomes.append(
                _Outcome(blake2b(raw, digest_size=16).digest(), original, coloured, peak)
            )
    return outcomes


def _pixels(picture: Picture, target: _Target) -> tuple[bytes, tuple[int, int], int]:
    """The pixels, the upright picture's width and height, and its peak if it has 16 bits."""
    _, size, channels, bits = target
    if isinstance(picture, np.ndarray) and picture.shape == (size, size, channels):
        return picture.tobytes(), (size, size), 0
    with _open(picture) as image:
        pixels, (width, height) = to_pixels(image, size, channels, bits), image.size
        sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        peak = int(np.asarray(image).max()) if image.mode.startswith("I") else 0
    return pixels.tobytes(), (height, width) if sideways else (width, height), peak


@contextmanager
def _open(picture: Picture) -> Iterator[Image.Image]:
    if isinstance(picture, np.ndarray):
        yield Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)
        return
    source: str | io.BytesIO
    if isinstance(picture, Span):
        with picture.path.open("rb") as file:
            file.seek(picture.start)
            source = io.BytesIO(file.read(picture.length))
    else:
        source = picture
    try:
        # Pillow warns of damaged metadata, and from half its limit on pixels.
        with warnings.catch_warnings(action="ignore"), Image.open(source) as image:
            yield image
    except Image.DecompressionBombError:
        raise ValueError(f"over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels") from None


def _keep_first_channel(path: Path) -> None:
    with path.open("rb") as colour, path.open("r+b") as grey:
        while block := colour.read(3 * _BYTES_AT_ONCE):
            grey.write(block[::3])
        grey.truncate()


def _describe(sizes: list[tuple[int, int]]) -> str:
    [((width, height), count)] = Counter(sizes).most_common(1)
    if 2 * count > len(sizes):
        return f"{'mostly ' * (count < len(sizes))}{width}x{height}"
    width, height = sorted(sizes, key=lambda size: size[0] * size[1])[len(sizes) // 2]
    return f"about {width}x{height}"


def _progress(images: Iterable[Any], count: int, doing: str) -> Iterable[Any]:
    # A log file gets a line now and then, where a terminal gets a moving bar.
    pause = 0.1 if os.isatty(2) else 30
    return tqdm(images, doing, count, leave=False, unit=" images", delay=1, mininterval=pause)
