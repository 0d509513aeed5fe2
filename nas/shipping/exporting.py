"""Which network and which target `nas.export` was asked for, and what it says in the end."""

import json
from pathlib import Path
from typing import Literal

from nas.config.architectures import named_budget
from nas.config.settings import ExportSettings
from nas.data.listing import match_classes
from nas.errors import UserError, some
from nas.exports.figures import calibration_lines, file_rows, int8_warnings, operating_point_lines
from nas.exports.metadata import METADATA, ONNX, Target, read_metadata
from nas.results.answer import best_export
from nas.results.tables import aligned, cost_text, is_within
from nas.run.config import raw_config
from nas.run.reading import read_results, read_training
from nas.run.records import NetworkRecord, SearchResults
from search_spaces import Task


def chosen_export(run: Path, settings: ExportSettings) -> Path:
    """The named folder of `export/`, or else that of the best network within the budget."""
    budget, is_training = settings.budget, (raw_config(run) or {}).get("command") == "train"
    results = read_training(run) if is_training else read_results(run, finished=True)
    if settings.name:
        if (budget.flops, budget.params, budget.latency_ms) != ("auto", None, None):
            raise UserError("give name= or a budget, not both: each chooses the network")
        names = sorted(path.parent.name for path in run.glob(f"export/[!.]*/{METADATA}"))
        if settings.name not in names:
            raise UserError(f"name={settings.name}: {run / 'export'} has {some(names, 30)}")
        return run / "export" / settings.name

    data = results.data
    task = Task(data.size, len(data.preprocessing["mean"]), len(data.classes))
    flops = None if budget.flops == "auto" else named_budget(budget, task).flops
    limits = flops, budget.params, budget.latency_ms
    if isinstance(results, SearchResults):
        return run / "export" / best_export(results, *limits)
    exports = results.exports
    within = [name for name, facts in exports.items() if is_within(facts, *limits)]
    if not within:
        offers = "; ".join(map(cost_text, exports.values()))
        raise UserError(f"no network of {run} is within that budget; it has: {offers}")
    name = max(within, key=lambda name: exports[name].val_accuracy) if any(limits) else "best"
    return run / "export" / name


def chosen_target(
    settings: ExportSettings, classes: list[str]
) -> Target | Literal["stored"] | None:
    """As `assess` takes it."""
    if settings.positive is None:
        return "stored"
    if not (wanted := settings.recall or settings.precision):
        return None
    if not (positive := match_classes([settings.positive], classes).get(settings.positive)):
        raise UserError(f"positive={settings.positive}: the classes are {some(classes, 30)}")
    return Target(positive, "recall" if settings.recall else "precision", wanted)


def summarize(folder: Path) -> str:
    metadata, about = read_metadata(folder), json.loads((folder / METADATA).read_bytes())
    costs = {name: about.get(name) for name in ("fingerprint", "flops", "params", "latency_ms")}
    score, split = about["test_accuracy"], "the test split"
    if metadata.measured:
        score = metadata.measured[ONNX].test_accuracy
    elif score is None:
        score, split = about["val_accuracy"], "validation, as the best of many tries"
    metric = metadata.metric.replace("_", " ")
    lines = [
        f"{folder}: {cost_text(NetworkRecord(**costs))}; {score:.1%} {metric} on {split}",
        "Its timm, ONNX and torch.export forms each give the trained network's outputs.",
        *calibration_lines(metadata),
    ]
    if point := metadata.operating_point:
        lines += ["", *operating_point_lines(metadata, repr(point.positive))]
    if rows := file_rows(metadata):
        lines += ["", *aligned(rows), *int8_warnings(metadata)]
    return "\n".join([*lines, "", f"{folder / 'README.md'} shows how to use them."])
