"""A run's results for programs: what `nas.find`, `nas.fit` and `nas.open_run` return."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from nas.errors import UserError
from nas.results.answer import deciding
from nas.results.recommendation import recommend
from nas.results.summary import summarize, summarize_training
from nas.run.config import raw_config, storage_url
from nas.run.reading import read_results, read_training
from nas.run.records import Export, NetworkRecord, SearchResults, TrainResults, TrialRecord, Verdict

if TYPE_CHECKING:
    from optuna import Study

    from nas.exports.folder import Classifier


@dataclass(frozen=True, kw_only=True)
class TrainedNetwork(NetworkRecord):
    """A network that a run has trained, with its cost and its scores in the run's metric."""

    val_accuracy: float
    test_accuracy: float | None
    """None for a trial of the front, and so for the best of a search without a comparison."""
    folder: Path | None
    """Its export. A search that is under way has none yet."""
    trial: int | None = None
    knobs: dict[str, Any] = field(default_factory=dict)

    def load(self) -> Classifier:
        """The module, on the CPU and in eval mode."""
        from nas.exports.folder import load

        if self.folder is None:
            raise UserError(
                "this network has no export until its search has finished, or is repeated"
            )
        return load(self.folder)


@dataclass(frozen=True, repr=False)
class OpenedRun:
    """The results of a search or of one training, as they were when the run was opened."""

    folder: Path
    results: SearchResults | TrainResults
    """All of `results.json`, as typed records."""
    storage: str | None = None

    @property
    def best(self) -> TrainedNetwork:
        """`export/best`, or in a search under way the best network so far."""
        results = self.results
        if isinstance(results, TrainResults):
            return self._network("best", results.exports["best"])
        if not results.front:
            raise UserError(f"no trial in {self.folder} has been trained in full yet")
        if not results.finished:
            return self.front[-1]
        return self._network("best", results.exports["best"], results.front_trials[-1])

    @property
    def recommended(self) -> TrainedNetwork:
        """What the report's headline names: a baseline, if that is best for the user."""
        if isinstance(self.results, TrainResults) or not self.results.finished:
            return self.best
        results = deciding(self.results)
        advice = recommend(results.comparison, results.budget)
        if advice is None or (row := advice.best).role == "searched":
            name = results.searched_export
            network = self._network(name, results.exports[name], results.front_trials[-1])
            return replace(network, folder=self.folder / "export" / name)
        return TrainedNetwork(
            **_cost(row),
            val_accuracy=row.val_accuracy[row.best_seed],
            test_accuracy=row.test_accuracy[row.best_seed],
            folder=self.folder / "export" / row.export if row.export else None,
        )

    @property
    def front(self) -> list[TrainedNetwork]:
        """Cheapest first: the trials that beat every cheaper one, or a training's exports."""
        results = self.results
        if isinstance(results, TrainResults):
            networks = [self._network(name, facts) for name, facts in results.exports.items()]
            return sorted(networks, key=lambda network: network.flops)
        return [self._network(f"trial_{t.number}", t, t) for t in results.front_trials]

    @property
    def verdicts(self) -> list[Verdict]:
        """The searched network against each baseline, at each compared budget."""
        return self.results.verdicts if isinstance(self.results, SearchResults) else []

    @cached_property
    def study(self) -> Study | None:
        """A copy of the search's Optuna study, whose changes do not reach the run."""
        from nas.run.storage import copy_of_study

        if isinstance(self.results, TrainResults):
            return None
        url = self.storage or storage_url(self.results.options)
        return copy_of_study(self.folder, url, self.results.run.id)

    def printed(self) -> Self:
        """Print the summary that the command ends with."""
        print(self, flush=True)
        return self

    def __str__(self) -> str:
        if isinstance(self.results, TrainResults):
            return summarize_training(self.results, self.folder)
        return summarize(self.results, self.folder)

    def __repr__(self) -> str:
        return f"nas.open_run({str(self.folder)!r})"

    def _network(
        self, name: str, facts: Export | TrialRecord, trial: TrialRecord | None = None
    ) -> TrainedNetwork:
        return TrainedNetwork(
            **_cost(facts),
            val_accuracy=facts.val_accuracy or 0.0,
            test_accuracy=facts.test_accuracy if isinstance(facts, Export) else None,
            folder=self.folder / "export" / name if name in self.results.exports else None,
            trial=trial.number if trial else None,
            knobs=trial.knobs if trial else {},
        )


def _cost(network: NetworkRecord) -> dict[str, Any]:
    return {member.name: getattr(network, member.name) for member in fields(NetworkRecord)}


def open_run(folder: str | PathLike[str], *, storage: str | None = None) -> OpenedRun:
    """The results in a folder of `nas.search` or `nas.train`, also while a search is under way.

    `storage` is the URL of the study's database, if that needs a password.
    """
    path = Path(folder).expanduser()
    is_training = (raw_config(path) or {}).get("command") == "train"
    return OpenedRun(path, read_training(path) if is_training else read_results(path), storage)
