"""The report of a search, worked out from its results and its stored architectures."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

from nas.results.answer import Answer, answer, deciding
from nas.results.curves import CURVES_CAVEAT, family_curves, saving_sentences, savings
from nas.results.report.charts import Chart, Scale, percent
from nas.results.report.classes import ClassView, class_view
from nas.results.report.difference import paired_parts
from nas.results.report.knobs import FEWEST_TRIALS, knob_effects
from nas.results.report.marks import Mark, front_marks
from nas.results.report.page import Lines, loss_chart, render, stored_tree
from nas.results.summary import adaptation, test_uses
from nas.run.records import SearchResults, Verdict
from search_spaces.budget import format_amount


def search_page(results: SearchResults, run: Path, shows_images: bool) -> str:
    rounds = [results, *(results.as_of(later) for later in results.comparisons)]
    found, decided, marks = answer(results, run), deciding(results), front_marks(results, run)
    return render(
        "page.search.html",
        results,
        run,
        answer=found,
        decided=decided,
        rounds=sorted(rounds, key=lambda each: each.training.images)[::-1],
        gaps=_gaps(rounds),
        test_uses=test_uses(results),
        adaptation=" ".join(adaptation(results)),
        marks=marks,
        panels={mark.id: mark.panel._asdict() for mark in marks},
        front_chart=_front_chart(results, marks),
        family_curves=family_curves(results),
        savings=savings(results),
        saving_sentences=list(saving_sentences(results)),
        curves_caveat=CURVES_CAVEAT,
        classes=_classes(decided, found, run, shows_images),
        difference=_difference(decided, run),
        effects=knob_effects(results.trials),
        fewest_trials=FEWEST_TRIALS,
        losses=_losses(decided),
        growth=_growth(results),
    )


def _front_chart(results: SearchResults, marks: list[Mark]) -> Chart:
    costs = [results.budget.flops, *(mark.flops for mark in marks)]
    scores = [end for mark in marks for end in mark.score]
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
        name: [((images, v.difference), v.possible_interval) for images, v in sorted(own.items())]
        for name, own in by_length.items()
    }
    ends = [0, *(end for marks in lines.values() for _, interval in marks for end in interval)]
    up = Scale(ends, lambda gap: f"{100 * gap:+.3g}")
    return Chart(Scale(lengths, format_amount, log=True), up), lines


def _classes(
    results: SearchResults, found: Answer, run: Path, shows_images: bool
) -> ClassView | None:
    """The recommended export's figures lead, and the searched one's follow if it is another."""
    names = found.export, results.searched_export
    exports = {name: results.mistakes[name] for name in names if name and name in results.mistakes}
    means = {name: row.per_class for name, row in results.at_full_budget.items()}
    return class_view(results, run, exports, means, shows_images=shows_images)


def _difference(results: SearchResults, run: Path) -> dict[str, Any] | None:
    """The searched network as it was exported, beside its nearest hand-designed relative."""
    if not results.front:
        return None
    trial = results.front_trials[-1]
    name, fingerprint = f"trial {trial.number}", trial.fingerprint
    if results.finished:
        name = f"export/{results.searched_export}"
        fingerprint = results.exports[results.searched_export].fingerprint
    if (ours := stored_tree(run, fingerprint)) is None:
        return None
    trees = ((rival, stored_tree(run, own)) for rival, own in _relatives(results, ours.parent))
    rival, theirs = next(((rival, tree) for rival, tree in trees if tree), (None, None))
    return {"ours": name, "theirs": rival, "parts": paired_parts(ours, theirs)}


def _relatives(results: SearchResults, parent: str) -> Iterator[tuple[str, str]]:
    """The names and fingerprints of the networks to hold the best one against, nearest first."""
    rows = results.at_full_budget
    if (family := parent or results.space) in rows:
        yield family, rows[family].fingerprint
    if start := results.front_trials[-1].start:
        yield "the network it started as", start
    for role in ("fitted", "rescaled"):
        yield from ((name, row.fingerprint) for name, row in rows.items() if row.role == role)


def _losses(results: SearchResults) -> tuple[Chart, Lines] | None:
    """The entrants' training loss; without entrants, that of the front's best trial."""
    curves = {name: row.curve for name, row in results.at_full_budget.items()}
    if not curves and results.front:
        curves = {"searched": results.front_trials[-1].curve}
    return loss_chart(curves, results.training.images)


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
