"""Decoding pictures on all cores, straight into one file of pixels."""

import io
import os
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from statistics import median_low, mode
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from nas.data.cache import check_space
from nas.data.pictures import read_picture
from nas.data.preprocessing import to_eight_bits, to_square
from nas.data.window import Extent, Window, bits_of, extent_of, fit_window, serves
from nas.errors import UserError

UNREADABLE = Exception  # each of Pillow's decoders raises its own kinds
_FIRST_LOOK, _WINDOW_SAMPLE = 3, 48
_SECONDS_WORTH_WORKERS = 2.0
_BYTES_AT_ONCE = 2**24
_LOG_SECONDS = 20


class Span(NamedTuple):
    """An image file's bytes, inside a larger file."""

    path: Path
    start: int
    length: int


class Packed(NamedTuple):
    """A file in an archive or a Parquet table, which only this process can reach."""

    size: int
    position: int
    """Such files are quickest to read in this order."""
    read: Callable[[], bytes]


Picture = str | Span | Image.Image | NDArray[Any] | None
"""None for one that a table lists and that is not there."""


class Decoded(NamedTuple):
    """What decoding has found out about the pictures."""

    shape: list[int]
    original_size: str
    identities: list[int]
    """For each image, the first one that has the same pixels."""
    unreadable: list[tuple[int, str]]
    bits: int
    window: Window | None


class _Target(NamedTuple):
    """The file that pictures are decoded into, and their form there."""

    path: Path
    size: int
    channels: int
    bits: int
    window: Window | None


class _Outcome(NamedTuple):
    """What came of decoding one picture."""

    digest: bytes = b""
    size: tuple[int, int] = (0, 0)
    coloured: bool = False
    extent: Extent | None = None
    """Of a picture of more than 8 bits."""
    failure: str = ""


def unpack(pictures: list[Any], scratch: Path) -> list[Picture]:
    """Put the packed ones where the workers can read them."""
    packed = sorted({p for p in pictures if isinstance(p, Packed)}, key=lambda p: p.position)
    if not packed:
        return pictures
    check_space(scratch, sum(file.size for file in packed), "unpacking the images")
    path, spans = scratch / "spool", {}
    with path.open("wb") as spool:
        for file in with_progress(packed, len(packed), "Unpacking"):
            spans[file] = Span(path, spool.tell(), spool.write(file.read()))
    return [spans[p] if isinstance(p, Packed) else p for p in pictures]


def readable(picture: Picture | Packed) -> Any:
    """The picture as `read_picture` takes it."""
    if picture is None:
        raise ValueError("missing")
    if isinstance(picture, Packed):
        return io.BytesIO(picture.read())
    if isinstance(picture, Span):
        with picture.path.open("rb") as file:
            file.seek(picture.start)
            return io.BytesIO(file.read(picture.length))
    return picture


def typical_side(pictures: Sequence[Picture]) -> int:
    sides, rare = [], []
    for picture in pictures[:: 1 + len(pictures) // 200]:
        if isinstance(picture, np.ndarray | Image.Image):
            sides.append(min(_size(picture)))
            continue
        # Decoding lists the unreadable.
        with suppress(UNREADABLE), warnings.catch_warnings(action="ignore"):
            try:
                with Image.open(readable(picture)) as image:
                    sides.append(min(image.size))
            except UnidentifiedImageError:
                rare.append(picture)
    # Those of a rarer format must be decoded to be measured, so a few stand for all.
    if few := [min(_size(picture)) for picture in _read_sample(rare, _FIRST_LOOK)]:
        sides += [median_low(few)] * len(rare)
    return max(8, median_low(sides or [8]))


def decode(
    pictures: Sequence[Picture], trained: list[int], size: int, path: Path, bits: int | None = None
) -> Decoded:
    """Write the bytes [image, row, column, channel], with one channel if all images are grey.

    The window of deep pictures is fitted on the rows in `trained`. With `bits` there is none, and
    they are read as they were up to 0.2.0.
    """
    channels, window = _first_look(pictures, [pictures[row] for row in trained])
    count, length = len(pictures), size * size * channels
    check_space(path.parent, count * length, f"decoding {count:,} images at data.size={size}")
    with path.open("wb") as file:
        file.truncate(count * length)

    target = _Target(path, size, channels, bits or 16, None if bits else window)
    outcomes = list(with_progress(_decode_all(pictures, target), count, "Decoding"))
    extents = [extent for row in trained if (extent := outcomes[row].extent)]
    fitted = fit_window(extents, among_bytes=2 * len(extents) < len(trained))
    if not bits and not serves(window, fitted):
        target = target._replace(window=fitted)
        outcomes = list(with_progress(_decode_all(pictures, target), count, "Decoding again"))
    if channels == 3 and not any(outcome.coloured for outcome in outcomes):
        _keep_first_channel(path)
        channels = 1
    first: dict[bytes, int] = {}
    return Decoded(
        [count, size, size, channels],
        _describe([outcome.size for outcome in outcomes if not outcome.failure] or [(0, 0)]),
        [first.setdefault(outcome.digest, row) for row, outcome in enumerate(outcomes)],
        [(row, outcome.failure) for row, outcome in enumerate(outcomes) if outcome.failure],
        bits or bits_of(target.window),
        target.window,
    )


def _first_look(pictures: Sequence[Picture], trained: Sequence[Picture]) -> tuple[int, Window]:
    """The channels to decode into, and a guess at the window."""
    few = list(_read_sample(trained, _FIRST_LOOK))
    channels = mode([p.shape[2] if isinstance(p, np.ndarray) else 3 for p in few] or [3])
    if channels == 1 and not all(isinstance(p, np.ndarray) and p.shape[2] == 1 for p in pictures):
        channels = 3  # a later file may have colour
    sample = _read_sample(trained, _WINDOW_SAMPLE) if any(map(_extent, few)) else ()
    return channels, fit_window([extent for extent in map(_extent, sample) if extent])


def _read_sample(pictures: Sequence[Picture], count: int) -> Iterator[Image.Image | NDArray[Any]]:
    for picture in pictures[:: 1 + len(pictures) // count]:
        try:
            with warnings.catch_warnings(action="ignore"):
                upright = read_picture(readable(picture))
        except UNREADABLE:
            continue
        yield upright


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
    # Pillow warns of damaged metadata, and from half its limit on pixels.
    with target.path.open("r+b") as file, warnings.catch_warnings(action="ignore"):
        file.seek(row * length)
        if (ready := _as_they_are(pictures, target)) is not None:
            file.write(ready.data)
            size, coloured = (
                (target.size, target.size),
                bool((ready[..., 1:] != ready[..., :1]).any()),
            )
            return [_Outcome(_digest(image), size, coloured) for image in ready]
        for picture in pictures:
            extent = None
            try:
                upright = read_picture(readable(picture), pillow_only=target.window is None)
                extent = _extent(upright)
                images = to_eight_bits(upright, target.channels, target.bits, target.window)
                raw = to_square(images, target.size).tobytes()
            except MemoryError:
                raise
            except UNREADABLE as error:
                outcomes.append(_Outcome(extent=extent, failure=why_unreadable(error)))
                file.write(bytes(length))
                continue
            file.write(raw)
            coloured = target.channels == 3 and not raw[::3] == raw[1::3] == raw[2::3]
            outcomes.append(_Outcome(_digest(raw), _size(upright), coloured, extent))
    return outcomes


def _as_they_are(pictures: Sequence[Any], target: _Target) -> NDArray[np.uint8] | None:
    """The pictures as one array, if they all are bytes of the right shape already."""
    shape = (target.size, target.size, target.channels)
    if all(type(p) is np.ndarray and p.shape == shape and p.dtype == np.uint8 for p in pictures):
        return np.ascontiguousarray(pictures)
    return None


def _digest(pixels: Any) -> bytes:
    return sha256(pixels).digest()[:16]


def _extent(picture: Image.Image | NDArray[Any]) -> Extent | None:
    if isinstance(picture, np.ndarray) and picture.dtype != np.uint8:
        return extent_of(picture)
    return None


def _size(picture: Image.Image | NDArray[Any]) -> tuple[int, int]:
    """Width and height."""
    return (picture.shape[1], picture.shape[0]) if isinstance(picture, np.ndarray) else picture.size


def why_unreadable(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not an image"
    if isinstance(error, Image.DecompressionBombError):
        return f"over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    return getattr(error, "strerror", None) or " ".join(str(error).split()) or "damaged"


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


def with_progress(images: Iterable[Any], count: int, doing: str) -> Iterable[Any]:
    from tqdm import tqdm  # slow to import, and a start from the cache does without

    if sys.stderr.isatty():
        return tqdm(images, doing, count, leave=False, unit=" images", delay=1)
    return _logged(images, count, doing)


def _logged(images: Iterable[Any], count: int, doing: str) -> Iterator[Any]:
    """With a line now and then, since a log file would keep every frame of a bar."""
    shown = time.monotonic()
    for done, image in enumerate(images, start=1):
        yield image
        if time.monotonic() - shown >= _LOG_SECONDS:
            print(f"{doing}: {done:,} of {count:,} images", file=sys.stderr, flush=True)
            shown = time.monotonic()
