"""What each command writes down: its records, their views, and every format of its best export."""

import platform
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from optuna import Study

from nas.config.claims import Claim
from nas.files import write_json
from nas.results.ablation import plot_ablation, variant_records
from nas.results.mistakes import store_predictions
from nas.results.recommendation import recommend
from nas.results.verdicts import Entrant, judge
from nas.run import records
from nas.run.exporting import add_every_format
from nas.run.folder import COMPARISONS, PROGRESS
from nas.run.reading import earlier_results, read_results, with_context
from nas.run.records import CurvePoint, Export, Judgement, Length, TrialRecord, as_json
from nas.run.run import Run
from nas.run.trials import pareto_front, trial_records
from nas.training.job import Trained
from search_spaces.families.own import short_name

_LIBRARIES = ("inception-nas", "torch", "optuna", "timm", "onnxruntime")
_SHORTEST_PAUSE = 3
_PAUSE_PER_WRITE = 100  # keeps the snapshots of a large search to a hundredth of its time


class Recorder:
    """Writes a search's `progress.json` while it runs, and its `results.json` at the end."""

    def __init__(self, run: Run, hardware: str) -> None:
        self._run, self._due = run, 0.0
        before = read_results(run.folder).run.seconds if run.has_results else 0
        self._start = run.opened_at - before
        self._empty = records.SearchResults(
            **_shared(run),
            training=Length(run.setup.images),
            finished=False,
            space=short_name(run.config["space"]["family"]),
            budget=_budget(run),
            run=_provenance(run, before, hardware),
            trials=[],
            front=[],
            exports={},
            earlier=earlier_results(run.folder),
        )

    def update(self, study: Study, *, now: bool = False) -> None:
        if (start := time.monotonic()) >= self._due or now:
            write_json(self._run.folder / PROGRESS, as_json(self._with(trial_records(study))))
            self._due = start + max(_SHORTEST_PAUSE, _PAUSE_PER_WRITE * (time.monotonic() - start))

    def finish(
        self,
        trials: Sequence[TrialRecord],
        entrants: Sequence[Entrant],
        exports: dict[str, Export],
        curves: Sequence[CurvePoint] = (),
    ) -> None:
        """Record the search as finished. With no `entrants`, it has no comparison."""
        from nas.exports.verification import MismatchError

        judgement = _recorded(self._run, entrants, curves, "best")
        try:
            add_every_format(self._run, "best")
        except MismatchError:  # the search's answer does not depend on those formats
            self._write(trials, judgement, exports)
            raise
        self._write(trials, judgement, exports)

    def _write(
        self, trials: Sequence[TrialRecord], judgement: Judgement, exports: dict[str, Export]
    ) -> None:
        from nas.results.views import write_views  # slow to import, and a search should start soon

        run = self._run
        timed = [replace(t, latency_ms=run.latencies.known.get(t.fingerprint)) for t in trials]
        results = replace(self._with(timed), **vars(judgement), finished=True, exports=exports)
        write_views(run.folder, with_context(results, run.folder), _shows_images(run))
        run.write_results(results)  # last, because it says that all else is there
        (run.folder / PROGRESS).unlink(missing_ok=True)

    def _with(self, trials: list[TrialRecord]) -> records.SearchResults:
        about = replace(self._empty.run, seconds=round(time.monotonic() - self._start, 1))
        front = [trial.number for trial in pareto_front(trials)]
        return replace(self._empty, run=about, trials=trials, front=front)


def with_recommendation(run: Run, entrants: Sequence[Entrant]) -> list[Entrant]:
    """The trained entrants. If a baseline is best for the user, it now has an `export`.

    Call while nothing trains, because their latencies are measured.
    """
    advice = recommend(_judged(run, entrants).comparison, _budget(run))
    if advice is None or (row := advice.within_budget).role == "searched":
        return list(entrants)
    chosen = row.budget, row.entrant
    return [replace(e, is_recommended=(e.budget, e.name) == chosen) for e in entrants]


def comparison_number(run: Run, asked: Mapping[str, Any]) -> int:
    """That of the earlier comparison which this one repeats, or else the next."""
    earlier = read_results(run.folder, finished=True).comparisons
    following = max((each.number for each in earlier), default=0) + 1  # a damaged one leaves a gap
    return next((each.number for each in earlier if each.asked == asked), following)


def record_comparison(
    run: Run,
    asked: dict[str, Any],
    entrants: Sequence[Entrant],
    exports: dict[str, Export],
    hardware: str,
    curves: Sequence[CurvePoint] = (),
) -> records.LaterComparison:
    from nas.results.views import write_views

    number = comparison_number(run, asked)
    later = records.LaterComparison(
        **vars(_recorded(run, entrants, curves, f"compare_{number}")),
        number=number,
        asked=asked,
        training=Length(asked["images"]),
        command=run.config["command_line"],
        hardware=hardware,
        exports=exports,
    )
    write_json(run.folder / COMPARISONS / f"{later.number}.json", as_json(later))
    write_views(run.folder, read_results(run.folder, finished=True), _shows_images(run))
    for name in exports:
        add_every_format(run, name)
    return later


def record_training(
    run: Run, trained: Trained, exports: dict[str, Export], hardware: str
) -> records.TrainResults:
    from nas.results.views import write_views

    job, outcome, _ = trained
    mistakes = store_predictions(run.folder, "best", outcome, run.setup.dataset)
    val_curve = [*outcome.val_curve, (job.images, outcome.val_accuracy)]
    results = records.TrainResults(
        **_shared(run),
        training=Length(
            job.images, seconds=outcome.seconds, curve=outcome.curve, val_curve=val_curve
        ),
        test_top5=outcome.test_top5,
        per_class=mistakes.per_class,
        exports=exports,
        mistakes={"best": mistakes},
        run=_provenance(run, round(outcome.seconds, 1), hardware),
    )
    write_views(run.folder, results, _shows_images(run))
    run.write_results(results)
    for name in exports:
        add_every_format(run, name)
    return results


def record_ablation(
    run: Run, claims: Sequence[Claim], variants: Sequence[Sequence[Entrant]]
) -> records.AblationResults:
    results = records.AblationResults(
        **_shared(run),
        training=Length(run.setup.images, seeds=run.config["compare"]["seeds"]),
        space=short_name(run.config["space"]["family"]),
        budget=_budget(run),
        claims=[
            records.ClaimRecord(
                c.name, c.statement, c.rates, variant_records(own, run.setup.dataset)
            )
            for c, own in zip(claims, variants, strict=True)
        ],
    )
    plot_ablation(run.folder / "ablation.png", results)
    run.write_results(results)
    return results


def _shared(run: Run) -> dict[str, Any]:
    return {"metric": run.setup.metric, "data": run.setup.data_record()}


def _budget(run: Run) -> records.BudgetRecord:
    limits = run.setup.limits
    return records.BudgetRecord(limits.budget.flops, limits.params, limits.latency_ms)


def _judged(run: Run, entrants: Sequence[Entrant]) -> Judgement:
    run.latencies.measure(
        entrant.best_seed.architecture for entrant in entrants if entrant.best_seed
    )
    return judge(entrants, run.setup.dataset, run.latencies.known)


def _recorded(
    run: Run, entrants: Sequence[Entrant], curves: Sequence[CurvePoint], searched: str
) -> Judgement:
    """The judgement, with the predictions of each export stored. `searched` names one of those."""
    mistakes = {}
    for entrant in entrants:
        name = searched if entrant.is_searched_at(_budget(run).flops) else entrant.export
        if name and (best := entrant.best_seed):
            mistakes[name] = store_predictions(run.folder, name, best.outcome, run.setup.dataset)
    return replace(_judged(run, entrants), curves=list(curves), mistakes=mistakes)


def _shows_images(run: Run) -> bool | None:
    return run.config["report"]["images"]


def _provenance(run: Run, seconds: float, hardware: str) -> records.Provenance:
    return records.Provenance(
        id=run.config["id"],
        name=run.folder.resolve().name,
        command=run.config["command_line"],
        seconds=seconds,
        hardware=hardware,
        versions=_versions(),
    )


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):  # run from a checkout, or a build under another name
            versions[name] = version(name)
    return versions
