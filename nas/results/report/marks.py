"""The marks of the front's chart, each with what a click on it shows."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from nas.results import commands
from nas.results.answer import deciding
from nas.results.curves import family_curves
from nas.results.report.page import drawn
from nas.results.statistics import Estimate, seed_mean
from nas.results.tables import amount, cost_text
from nas.run.records import SearchResults, TrialRecord

MOST_DRAWN = 150
"""Trials whose diagrams are in the page, at about 25 kB each. The front's always are."""


class Panel(NamedTuple):
    """What is said of a chosen network."""

    title: str
    facts: str
    code: str
    """Loads it, or else trains it."""
    command: str = ""
    """What else can be done with it."""


class Mark(NamedTuple):
    """One network in the chart."""

    id: str
    kind: str
    """`front`, `baseline`, `curve`, or another trial's state."""
    name: str
    """The entrant whose colour it has."""
    flops: int
    score: Estimate
    """Only a baseline, which has several seeds, has an interval."""
    panel: Panel
    diagrams: Markup


def front_marks(results: SearchResults, run: Path) -> list[Mark]:
    """In the order in which they are drawn. The last is the front's best."""
    on_front = set(results.front)
    trials = [trial for trial in results.trials if trial.val_accuracy is not None]
    trials.sort(key=lambda t: (t.number in on_front, t.images, t.score))
    first_drawn = len(trials) - max(MOST_DRAWN, len(on_front))
    marks = [_trial(t, results, run, place >= first_drawn) for place, t in enumerate(trials)]
    others = [mark for mark in marks if mark.kind != "front"]
    return [*others, *_curves(results, run), *_baselines(results, run), *marks[len(others) :]]


def _trial(trial: TrialRecord, results: SearchResults, run: Path, is_drawn: bool) -> Mark:
    kind = "front" if trial.number in results.front else trial.state
    standings = {"front": "on the front", "complete": "fully trained", "running": "under way"}
    title = f"Trial {trial.number}, {standings.get(kind, 'stopped early')}"
    title += "; over the latency limit" if trial.too_slow else ""
    facts = f"{trial.score:.1%} on validation after {trial.images:,} images, {cost_text(trial)}"

    if results.finished and trial.number == results.front[-1]:
        name = (decided := deciding(results)).searched_export
        if "searched" in decided.at_full_budget:
            facts += f"; export/{name} is this trial trained again, on a fresh seed"
        panel = Panel(title, facts, commands.load_code(run, name))
    elif (name := f"trial_{trial.number}") in results.exports:
        formats = f"{commands.export_command(run, name)}  # adds ONNX and the other formats"
        panel = Panel(title, facts, commands.load_code(run, name), formats)
    else:
        train = commands.train_command(run, trial, pretrained=results.is_pretrained)
        drawing = "" if is_drawn else f"{commands.describe_command(run, trial)}  # draws it"
        panel = Panel(title, facts, train, drawing)
    diagrams = drawn(run, trial) if is_drawn else Markup()
    score = _exactly(trial.score)
    return Mark(f"trial-{trial.number}", kind, "searched", trial.flops, score, panel, diagrams)


def _baselines(results: SearchResults, run: Path) -> Iterator[Mark]:
    for index, row in enumerate(row for row in results.comparison if row.role != "searched"):
        score = seed_mean(row.val_accuracy)
        facts = f"{score.value:.1%} on validation, mean of {len(row.seeds)} seeds, {cost_text(row)}"
        panel = Panel(f"{row.entrant}, {row.note}", facts, commands.baseline_code(run, row))
        name, diagrams = row.entrant, drawn(run, row)
        yield Mark(f"baseline-{index}", "baseline", name, row.flops, score, panel, diagrams)


def _curves(results: SearchResults, run: Path) -> Iterator[Mark]:
    points = (point for own in family_curves(results).values() for point in own)
    for index, point in enumerate(points):
        panel = Panel(
            f"{point.family} at {amount(point.flops)} FLOPs",
            f"{point.val_accuracy:.1%} on validation, one seed, {cost_text(point)}",
            commands.train_command(run, point, pretrained=results.is_pretrained),
        )
        score, diagrams = _exactly(point.val_accuracy), drawn(run, point)
        yield Mark(f"curve-{index}", "curve", point.family, point.flops, score, panel, diagrams)


def _exactly(score: float) -> Estimate:
    return Estimate(score, score, score)
