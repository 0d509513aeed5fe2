"""Everything that the template shows, worked out from the results and the stored architectures."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from statistics import mean
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from nas.results import tables
from nas.results.answer import answer
from nas.results.colours import colour
from nas.results.description import part_rows
from nas.results.report.charts import Chart, Scale, percent
from nas.results.report.knobs import FEWEST_TRIALS, knob_effects, show
from nas.results.statistics import seed_mean
from nas.results.summary import adaptation, test_uses
from nas.run.progress import format_duration
from nas.run.records import (
    EntrantRecord,
    NetworkRecord,
    SearchResults,
    TrialRecord,
    Verdict,
)
from nas.training.store import Store
from search_spaces import Architecture, Space
from search_spaces.assembly import knobs_of
from search_spaces.budget import format_amount
from search_spaces.diagram import diagrams
from search_spaces.families.own import is_own
from search_spaces.knobs import WIDTHS
from search_spaces.space import value_of

MOST_DRAWN = 150
"""Trials whose diagrams are in the page, at about 25 kB each. The front's always are."""


def render(results: SearchResults, run: Path) -> str:
    store, on_front = Store(run), set(results.front)
    trials = [trial for trial in results.trials if trial.val_accuracy is not None]
    trials.sort(key=lambda t: (t.number in on_front, t.images, t.score))
    front = [trial for trial in trials if trial.number in on_front]
    drawn = {trial.number: trial for trial in trials[-max(MOST_DRAWN, len(front)) :]}
    rounds = [results, *(results.as_of(later) for later in results.comparisons)]
    top = results.at_full_budget
    baselines = [row for row in results.comparison if row.role != "searched"]

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "amount": format_amount,
        "cheapest_match": tables.cheapest_match,
        "length_text": tables.training_length,
        "colour": colour,
        "duration": format_duration,
        "interval": seed_mean,
        "is_over": tables.is_over,
        "margin": tables.margin,
        "mean": mean,
        "ms": tables.milliseconds,
        "points": tables.points,
        "percent": "{:.1%}".format,
    }
    return environment.get_template("page.html").render(
        results=results,
        answer=answer(results, run),
        metric=tables.metric_name(results),
        rounds=sorted(rounds, key=lambda each: each.training.images)[::-1],
        gaps=_gaps(rounds),
        test_uses=test_uses(results),
        adaptation=" ".join(adaptation(results)),
        majority=tables.majority_score(results),
        trials=trials,
        front=front,
        baselines=baselines,
        top=top,
        front_chart=_front_chart(results, trials, baselines),
        front_line=[(trial.flops, trial.val_accuracy) for trial in front],
        details={
            **{f"trial-{t.number}": _trial(t, results, run, t.number in drawn) for t in trials},
            **{f"baseline-{index}": _baseline(row, run) for index, row in enumerate(baselines)},
        },
        diagrams={
            **{f"trial-{number}": _diagrams(store, trial) for number, trial in drawn.items()},
            **{f"baseline-{index}": _diagrams(store, row) for index, row in enumerate(baselines)},
        },
        difference=_difference(results, top, store),
        effects=knob_effects(results.trials),
        fewest_trials=FEWEST_TRIALS,
        curves=_curves(results, top),
        growth=_growth(results),
    )


def _front_chart(
    results: SearchResults, trials: list[TrialRecord], baselines: list[EntrantRecord]
) -> Chart:
    costs = [results.budget.flops, *(row.flops for row in (*trials, *baselines))]
    ends = (min(max(end, 0), 1) for row in baselines for end in seed_mean(row.val_accuracy))
    scores = [*(trial.score for trial in trials), *ends]
    return Chart(Scale(costs, format_amount, log=True), Scale(scores, percent))


def _gaps(rounds: list[SearchResults]) -> tuple[Chart, dict[str, Any]] | None:
    """For each baseline, the latest verdict at each training length on today's searched network."""
    budget = rounds[0].budget.flops
    by_length: dict[str, dict[int, Verdict]] = defaultdict(dict)
    for each in rounds:
        for verdict in each.verdicts:
            if verdict.budget == budget and not each.is_outdated:
                by_length[verdict.against][each.training.images] = verdict
    if len(lengths := {images for own in by_length.values() for images in own}) < 2:
        return None
    lines = {
        name: [((images, own[images].difference), own[images].interval) for images in sorted(own)]
        for name, own in by_length.items()
    }
    ends = [0, *(end for marks in lines.values() for _, interval in marks for end in interval)]
    up = Scale(ends, lambda gap: f"{100 * gap:+.3g}")
    return Chart(Scale(lengths, format_amount, log=True), up), lines


def _trial(trial: TrialRecord, results: SearchResults, run: Path, is_drawn: bool) -> dict[str, Any]:
    name = f"trial_{trial.number}"
    standing = {"complete": "fully trained", "running": "under way"}.get(
        trial.state, "stopped early"
    )
    standing = "on the front" if trial.number in results.front else standing
    if trial.too_slow:
        standing += "; over the latency limit"
    if "best" in results.exports and results.exports["best"].fingerprint == trial.fingerprint:
        name = "best"
    code = tables.train_command(run, trial, pretrained=results.is_pretrained)
    if name in results.exports:
        code = f"model = nas.load({(run / 'export' / name).as_posix()!r})"
    elif not is_drawn:
        code += f"\npython -m nas.describe {tables.arch_option(run, trial)}  # draws it"
    score = f"{trial.score:.1%} on validation after {trial.images:,} images"
    return _details(f"Trial {trial.number}, {standing}", score, trial, code)


def _baseline(row: EntrantRecord, run: Path) -> dict[str, Any]:
    score = f"{mean(row.val_accuracy):.1%} on validation, mean of {len(row.seeds)} seeds"
    return _details(f"{row.entrant}, {row.note}", score, row, tables.baseline_command(run, row))


def _details(title: str, score: str, network: NetworkRecord, code: str) -> dict[str, Any]:
    return {"title": title, "facts": f"{score}, {tables.cost_text(network)}", "code": code}


def _diagrams(store: Store, row: NetworkRecord) -> Markup:
    architecture = _stored(store, row)
    # The drawings escape the only text in them that is not ours.
    return Markup("".join(svg for _, svg in diagrams(architecture)) if architecture else "")


def _stored(store: Store, row: NetworkRecord) -> Architecture | None:
    try:
        stored = store.architecture(row.fingerprint)
    except FileNotFoundError:  # only the results were copied
        return None
    return stored if isinstance(stored, Architecture) else None  # a timm model has no tree


def _difference(
    results: SearchResults, top: dict[str, EntrantRecord], store: Store
) -> dict[str, Any] | None:
    """The best network beside its family's hand-designed one, part by part."""
    if not results.front:
        return None
    best = results.front_trials[-1]
    if (ours := _stored(store, best)) is None:
        return None
    written = results.options.get("space") or {"family": results.space}
    if is_own(written["family"]):  # reading a run never runs its user's code
        return None
    space = Space.from_dict(written)
    theirs = _stored(store, top[space.family.name]) if space.family.name in top else None
    their_rows = {row[0]: row for row in part_rows(theirs)} if theirs else {}
    chosen = space.fixed | best.knobs
    published = knobs_of(space.family, ours.size)

    def changes(part: str) -> Iterator[str]:
        for name, value in chosen.items():
            if name.partition(".")[0] == part:
                knob = name.partition(".")[2]
                was = value_of(published, name)
                is_width = isinstance(was, float) and knob in WIDTHS
                is_slight = is_width and 0.8 < value / was < 1.25
                if value != was and not is_slight:
                    yield f"{knob} {show(value)}" + (
                        "" if was is None or is_width else f" (not {show(was)})"
                    )

    return {
        "family": space.family.name,
        "trial": best.number,
        "parts": [
            (row, their_rows.get(row[0]), ", ".join(changes(row[0]))) for row in part_rows(ours)
        ],
    }


def _curves(
    results: SearchResults, top: dict[str, EntrantRecord]
) -> tuple[Chart, dict[str, Any]] | None:
    """The entrants' training loss; until there are entrants, that of the front's best trial."""
    curves = {name: row.curve for name, row in top.items()}
    if not curves and results.front:
        curves = {"searched": results.front_trials[-1].curve}
    images = results.training.images
    lines = {
        name: [((index + 0.5) * images / len(curve), loss) for index, loss in enumerate(curve)]
        for name, curve in curves.items()
        if curve
    }
    losses = [loss for line in lines.values() for _, loss in line]
    chart = Chart(Scale([0, images], format_amount), Scale(losses, "{:.3g}".format))
    return (chart, lines) if lines else None


def _growth(results: SearchResults) -> tuple[Chart, dict[int, Any]] | None:
    """The best score so far, within the budget, its half and its quarter."""
    trials = results.trials
    times = [trial.ended_at / 60 for trial in trials]
    ended = sorted(
        (time, trial.score, trial.flops)
        for time, trial in zip(times, trials, strict=True)
        if trial.state == "complete" and not trial.too_slow
    )
    lines = {}
    for budget in (results.budget.flops // 2**octave for octave in range(3)):
        if within := [(time, score) for time, score, flops in ended if flops <= budget]:
            line = list(accumulate(within, lambda best, new: (new[0], max(best[1], new[1]))))
            lines[budget] = [*line, (max(times), line[-1][1])]
    scores = [score for line in lines.values() for _, score in line]
    chart = Chart(Scale([0, *times], "{:.3g}".format), Scale(scores, percent))
    return (chart, lines) if lines else None
