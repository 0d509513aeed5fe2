"""What each W&B run of a search holds, as plain data."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from nas.run.records import EntrantRecord, SearchResults, TrialRecord, as_json

SUPERSEDED = "superseded"
_COSTS = ("flops", "params", "latency_ms")


@dataclass
class Entry:
    """One W&B run."""

    id: str | None
    name: str
    job_type: str
    tags: list[str]
    config: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    curve: list[float] = field(default_factory=list)
    images: int = 0
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    exports: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each export folder, its `metadata` and the size of each of its `files`."""


def digest(*content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Keys joined by underscores: W&B's panels read a dot as a step into a nested value."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        name = prefix + key.replace(".", "_")
        flat |= flatten(value, f"{name}_") if isinstance(value, dict) else {name: value}
    return flat


def search_entries(run: Path, results: SearchResults) -> list[Entry]:
    entries = [_trial(results, t) for t in results.trials if t.state != "running"]
    if results.finished:
        entries += [_entrant(results, row) for row in results.comparison]
        entries.append(_summary(run, results))
    return entries


def _pick(record: object, *keys: str) -> dict[str, Any]:
    return {key: getattr(record, key) for key in keys}


def _trial(results: SearchResults, trial: TrialRecord) -> Entry:
    knobs = {"target_flops" if k == "flops" else k: v for k, v in trial.knobs.items()}
    return Entry(
        id=f"{results.run.id}-trial-{trial.number}",
        name=f"trial {trial.number}",
        job_type="trial",
        tags=[trial.state],
        config=flatten(knobs),
        summary=_pick(
            trial, "val_accuracy", *_COSTS, "images", "seconds", "fingerprint", "failure"
        ),
        curve=trial.curve,
        images=trial.images,
    )


def _scores(row: EntrantRecord) -> dict[str, Any]:
    return {key: fmean(getattr(row, key)) for key in ("val_accuracy", "test_accuracy")} | _pick(
        row, *_COSTS
    )


def _entrant(results: SearchResults, row: EntrantRecord) -> Entry:
    name, images = row.entrant, results.training.images
    # A logged curve cannot be replaced, so another network in the same role is another run.
    identity = digest(_pick(row, "entrant", "budget", "fingerprint", "curve"), images)
    return Entry(
        id=f"{results.run.id}-{identity}",
        name=f"{name} at {row.budget / 1e6:g}M",
        job_type="comparison",
        tags=[name] if row.role == "searched" else ["baseline", name[-64:]],  # W&B refuses more
        summary=_scores(row)
        | _pick(row, "budget", "note", "fingerprint")
        | {"images": images, "seeds": len(row.seeds)},
        curve=row.curve,
        images=images,
    )


def _summary(run: Path, results: SearchResults) -> Entry:
    trials = {trial.number: trial for trial in results.trials}
    return Entry(
        id=f"{results.run.id}-summary",
        name="summary",
        job_type="summary",
        tags=["summary"],
        config=flatten(results.options),
        summary={"metric": results.metric, "trials": len(trials)},
        tables={
            "front": [
                _pick(trials[number], "number", "val_accuracy", *_COSTS, "fingerprint")
                for number in results.front
            ],
            "comparison": [
                _pick(row, "budget", "entrant") | _scores(row) for row in results.comparison
            ],
            "verdicts": as_json(results.verdicts),
            "withheld": as_json(results.withheld),
        },
        exports={
            name: {"metadata": as_json(metadata), "files": files}
            for name, metadata in results.exports.items()
            if (files := _sizes(run / "export" / name))
        },
    )


def _sizes(folder: Path) -> dict[str, int]:
    return {
        str(path.relative_to(folder)): path.stat().st_size
        for path in sorted(folder.rglob("[!.]*"))
        if path.is_file()
    }
