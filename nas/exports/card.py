"""The model card: what an exported network is, and how to run it."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from nas.data import pictures
from nas.data.preprocessing import to_eight_bits, to_pixels, to_square
from nas.exports.decisions import decide, to_probabilities
from nas.exports.figures import calibration_lines, file_rows, int8_warnings, operating_point_lines
from nas.exports.metadata import ONNX, Metadata, as_metadata
from nas.exports.tallies import percent
from search_spaces import AnyArchitecture, TimmModel
from search_spaces.budget import format_amount
from search_spaces.knobs import PRETRAINED

_CARD = """\
# Image classifier {fingerprint}

{kind} exported by inception-nas. It tells {count} classes apart.

| | |
|---|---|
{facts}

These are the figures of this very network, not a mean over seeds. The validation split helped to
choose it, so that score may flatter it.

## Input and output

The input is a float32 batch of shape `[batch, {channels}, {size}, {size}]`. Each picture is
turned upright by its EXIF tag, put on grey if it is transparent, converted to {colours}, and
stretched to a square with bilinear interpolation and no crop. In a picture of more than 8 bits,
the values from {black:g} to {white:g} become black to white. Then its values, on a scale of 0 to 1,
are normalized with mean `{mean}` and standard deviation `{std}`.

The output is one logit for each class, in the order [below](#classes).

{decision}

## Classify a picture

With only `numpy`, `onnxruntime` and `pillow` installed (and `pi-heif` for HEIC, or `tifffile` and
`imagecodecs` for deep colour and further bands), in this folder:

```python
import io
import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError


{to_pixels}

about = json.loads(Path("metadata.json").read_bytes())
classes, point = about["classes"], about.get("operating_point")
rule = (classes.index(point["positive"]), point["threshold"]) if point else ()

pixels = to_pixels("picture.jpg", size={size}, channels={channels}, bits={bits}, window={window})
image = (pixels / 255 - {mean}) / {std}
images = image.transpose(2, 0, 1)[None].astype(np.float32)

logits = onnxruntime.InferenceSession("model.onnx").run(None, {{"images": images}})[0]
probabilities = to_probabilities(logits, about.get("temperature", 1))
answer = decide(probabilities, *rule)[0]
label, confidence = classes[answer], probabilities[0, answer]
print(label)
```

Or, for the last five lines, with `torch`:

```python
import torch

logits = torch.export.load("model.pt2").module()(torch.from_numpy(images))
probabilities = to_probabilities(logits.detach().numpy(), about.get("temperature", 1))
print(classes[decide(probabilities, *rule)[0]])
```

{fine_tuning}

## On your device

{files}To time each ONNX file there, with only `onnxruntime` installed, in this folder:

```python
import time
from pathlib import Path

import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1  # 0 takes every core
images = np.random.default_rng(0).standard_normal((1, {channels}, {size}, {size}), np.float32)
for file in sorted(Path().glob("*.onnx")):
    session = onnxruntime.InferenceSession(str(file), options, ["CPUExecutionProvider"])
    ticks = [time.perf_counter()]
    while len(ticks) < 12 or ticks[-1] - ticks[0] < 1:
        session.run(None, {{"images": images}})
        ticks.append(time.perf_counter())
    median, slow = np.percentile(1000 * np.diff(ticks[1:]), [50, 95])
    print(f"{{file}}: {{median:.3f}} ms for one image; 95% take under {{slow:.3f}} ms")
```

## Classes

{by_class}```text
{classes}
```
"""

_TUNING_A_TREE = """\
To fine-tune it, install inception-nas:

```python
import nas.timm
import timm

model = timm.create_model("local-dir:.", pretrained=True, num_classes=5)
```"""

_TUNING_WITH_TIMM_ALONE = """\
To fine-tune it, install timm:

```python
import timm

model = timm.create_model("local-dir:.", pretrained=True, num_classes=5)
```"""

_TUNING_WITHOUT_TIMM = """\
To fine-tune it, install inception-nas. timm cannot load it, because its own classifier differs.

```python
import nas

model = nas.load(".")
```"""


def model_card(
    architecture: AnyArchitecture, about: Mapping[str, Any], *, loads_in_timm: bool = True
) -> str:
    """`about` is what metadata.json holds."""
    kind, fine_tuning = "An Inception network", _TUNING_A_TREE
    if isinstance(architecture, TimmModel):
        kind = f"timm's `{architecture.model}`, trained and"
        fine_tuning = _TUNING_WITH_TIMM_ALONE if loads_in_timm else _TUNING_WITHOUT_TIMM
    bits, window = about["preprocessing"].get("bits", 16), about["preprocessing"].get("window")
    black, white = map(float, window or (0, 2**bits))
    # The very code that prepared the training images.
    readers = [own for own in vars(pictures).values() if inspect.isfunction(own)]
    functions: list[Any] = [to_pixels, to_eight_bits, to_square, *readers, to_probabilities, decide]
    metadata = as_metadata(about)
    return _CARD.format(
        kind=kind,
        fine_tuning=fine_tuning,
        fingerprint=architecture.fingerprint,
        count=len(about["classes"]),
        facts=_rows(list(_facts(architecture, about, metadata).items())),
        decision=_decision(metadata),
        files=_files(metadata),
        by_class=_by_class(metadata),
        size=architecture.size,
        channels=architecture.channels,
        bits=bits,
        window=window and (black, white),
        black=black,
        white=white,
        colours={1: "greyscale", 3: "RGB"}.get(architecture.channels, "an array of its bands"),
        mean=list(map(float, about["preprocessing"]["mean"])),
        std=list(map(float, about["preprocessing"]["std"])),
        to_pixels="\n\n".join(map(inspect.getsource, functions)),
        # Quoted and behind its number, no name can end the line or the block that it stands in.
        classes="\n".join(f"{index} {name!r}" for index, name in enumerate(about["classes"])),
    )


def _decision(metadata: Metadata) -> str:
    lines = calibration_lines(metadata)
    if point := metadata.operating_point:
        name = f"class {metadata.classes.index(point.positive)}"
        first, *figures = operating_point_lines(metadata, name)
        lines += ["", f"{first} Below it, the answer is the likeliest other class.", "", *figures]
    return "\n".join(lines)


def _files(metadata: Metadata) -> str:
    if not (rows := file_rows(metadata)):
        return ""
    usage = "Both take the same input and give logits. Latency is that of the exporting machine."
    return f"{_table(rows)}\n\n{' '.join([usage, *int8_warnings(metadata)])}\n\n"


def _by_class(metadata: Metadata) -> str:
    if not metadata.measured:
        return ""
    rows = [
        (str(index), f"{own.images:,}", percent(own.precision), percent(own.recall))
        for index, own in enumerate(metadata.measured[ONNX].by_class)
    ]
    table = _table([("class", "test images", "precision", "recall"), *rows])
    return f"On the test split, taking the likeliest class:\n\n{table}\n\n"


def _table(rows: Sequence[Sequence[str]]) -> str:
    return _rows([rows[0], ["---", *["--:"] * (len(rows[0]) - 1)], *rows[1:]])


def _rows(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _facts(
    architecture: AnyArchitecture, about: Mapping[str, Any], metadata: Metadata
) -> dict[str, str]:
    metric, tested = metadata.metric.replace("_", " "), about["test_accuracy"]
    if tested is None and metadata.measured:
        tested = metadata.measured[ONNX].test_accuracy
    facts = {
        f"{split} {metric}": "not measured" if score is None else f"{score:.2%}"
        for split, score in (("validation", about["val_accuracy"]), ("test", tested))
    }
    facts["FLOPs (multiply-adds) for one image"] = format_amount(about["flops"])
    facts["parameters"] = format_amount(about["params"])
    if (latency := about.get("latency_ms")) is not None:
        facts["latency"] = (
            f"{latency:.3g} ms for one image, in ONNX Runtime on one CPU thread of the machine "
            "that exported it"
        )
    facts["training"] = f"{about['images']:,} images seen, seed {about['seed']}"
    if isinstance(architecture, TimmModel):
        if architecture.parent:
            facts["training"] += ", starting from timm's ImageNet weights, whose terms apply"
    elif parent := architecture.parent:
        facts["training"] += (
            f", starting from timm's `{PRETRAINED[parent]}`. "
            "The terms of those ImageNet weights apply"
        )
    return facts
