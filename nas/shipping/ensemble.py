"""The networks that `model=` names, and their mean probabilities for a stream of pictures."""

import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from statistics import mean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nas.data.decoding import UNREADABLE, Packed, readable, why_unreadable
from nas.data.pictures import read_picture
from nas.data.preprocessing import to_eight_bits
from nas.errors import UserError, some
from nas.exports.decisions import to_probabilities
from nas.exports.metadata import ONNX, read_metadata
from nas.exports.runtime import batches, runner
from nas.shipping.views import views

Answer = NDArray[np.float64] | str
"""A picture's probability of each class, or why it cannot be read."""

_VIEWS_A_TASK = 32


class Member:
    """One exported network, in ONNX Runtime. `path` is its folder, or an ONNX file in that."""

    def __init__(self, path: Path) -> None:
        is_file = path.suffix == ".onnx"
        self.folder = path.parent if is_file else path
        if (self.folder / "export/best").is_dir():
            raise UserError(f"model={path} is a run; name an export, such as {path}/export/best")
        self.metadata = read_metadata(self.folder)
        file = path if is_file else path / ONNX
        content = file.read_bytes() if is_file or file.exists() else _converted(path)
        try:
            self._run = runner(content, threads=1)
        except Exception as error:  # the runtime's errors share no other base class
            raise UserError(f"cannot load {file}: {error}") from None

    def probabilities(self, pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
        """Calibrated ones, for bytes [image, row, column, channel]."""
        normalize = self.metadata.preprocessing.normalize
        logits = np.concatenate([self._run(normalize(batch)) for batch in batches(pixels)])
        return to_probabilities(logits, self.metadata.temperature or 1)


def _converted(folder: Path) -> bytes:
    """A search writes ONNX for its best network only."""
    from nas.exports.folder import load
    from nas.exports.onnx_graph import to_onnx

    return to_onnx(load(folder))


class Ensemble:
    """One network or several with the same classes, each of which sees `crops` views."""

    def __init__(self, option: str, crops: int) -> None:
        """`option` is an export, or a list of them in brackets."""
        names = option[1:-1].split(",") if option[0] + option[-1] == "[]" else [option]
        paths = [Path(name).expanduser() for own in names if (name := own.strip().strip("'\""))]
        if not paths:
            raise UserError("model= names no export")
        self.members, self.crops = list(map(Member, paths)), crops
        self.classes = self.members[0].metadata.classes
        self._orders = []
        for member in self.members:
            numbers = {name: number for number, name in enumerate(member.metadata.classes)}
            if odd := sorted(numbers.keys() ^ set(self.classes)):
                raise UserError(
                    f"{paths[0]} and {member.folder} cannot be averaged: only one of them has the "
                    f"classes {some(odd)}"
                )
            self._orders.append([numbers[name] for name in self.classes])

    def rule(self, threshold: float | Literal["auto"] | None) -> tuple[int, float] | None:
        """The class and the threshold for `decide`. Several networks' thresholds are averaged."""
        points = [own.metadata.operating_point for own in self.members]
        stored = [point for point in points if point]
        if threshold is None or (threshold == "auto" and not stored):
            return None
        if not stored:
            raise UserError(
                "threshold= changes an operating point, and this export has none; choose one with "
                "python -m nas.export run=DIR positive=CLASS recall=0.9"
            )
        if len(positives := sorted({point.positive for point in stored})) > 1:
            raise UserError(
                f"the networks have thresholds for different classes, {some(positives)}; "
                "threshold=none takes the likeliest class"
            )
        if threshold == "auto":
            threshold = mean(point.threshold for point in stored)
        return self.classes.index(positives[0]), threshold

    def answers(self, pictures: Sequence[Any], threads: int) -> Iterator[Answer]:
        """In order. Only a few pictures are held at a time.

        Decoding, resizing and the runtime all release the GIL, so each thread does all three.
        """
        step = max(1, _VIEWS_A_TASK // self.crops)
        waiting: deque[Future[list[Answer]]] = deque()
        # Pillow warns of damaged metadata, and from half its limit on pixels.
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(pictures), step):
                some_pictures = map(_unpacked, pictures[start : start + step])
                waiting.append(pool.submit(self._answer, list(some_pictures)))
                if len(waiting) > 2 * threads:
                    yield from waiting.popleft().result()
            for task in waiting:
                yield from task.result()

    def _answer(self, pictures: list[Any]) -> list[Answer]:
        failures, shown = {}, []
        for row, picture in enumerate(pictures):
            try:
                shown.append(self._views(picture))
            except UNREADABLE as error:
                failures[row] = why_unreadable(error)
        total = np.zeros((len(shown), len(self.classes)))
        for member, order, own in zip(
            self.members, self._orders, zip(*shown, strict=True), strict=False
        ):
            each = member.probabilities(np.concatenate(own))[:, order]
            total += each.reshape(len(shown), self.crops, -1).mean(1)
        means = iter(total / len(self.members))
        return [failures.get(row) or next(means) for row in range(len(pictures))]

    def _views(self, picture: Any) -> list[NDArray[np.uint8]]:
        """For each network, by its own size and preprocessing. The file is decoded once."""
        upright, shown = {}, []
        for member in self.members:
            own = member.metadata.preprocessing
            if (pillow_only := own.window is None) not in upright:
                upright[pillow_only] = read_picture(readable(picture), pillow_only)
            images = to_eight_bits(upright[pillow_only], len(own.mean), own.bits, own.window)
            shown.append(views(images, own.size, self.crops))
        return shown


def _unpacked(picture: Any) -> Any:
    """An archive can be read by one thread only. A file that it has lost counts as missing."""
    try:
        return readable(picture) if isinstance(picture, Packed) else picture
    except UserError:
        return None
