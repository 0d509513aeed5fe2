"""Where a search's Optuna study lives: in a journal in the run's folder, or in a database."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.exceptions import ExperimentalWarning, StorageInternalError
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage, InMemoryStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial

from nas.errors import UserError
from nas.run.folder import JOURNAL

_NAME = "search"


class StoredStudy:
    """The study, and what a search does to its trials that `optuna.Trial` has no method for."""

    def __init__(self, storage: BaseStorage, name: str, objectives: Sequence[str]) -> None:
        self.optuna = optuna.create_study(
            storage=storage,
            study_name=name,
            directions=["maximize", "minimize"],
            load_if_exists=True,
        )
        self._storage, self._id = storage, storage.get_study_id_from_name(name)
        if self.optuna.metric_names is None:
            with warnings.catch_warnings(category=ExperimentalWarning, action="ignore"):
                self.optuna.set_metric_names(list(objectives))

    def for_sampler(self, sampler: BaseSampler) -> optuna.Study:
        """The study to ask a sampler about. It is good for one trial."""
        return _WithoutRungScores(self.optuna.study_name, self._storage, sampler)

    def report(self, number: int, images: int, score: float) -> None:
        """Note a trial's validation score after a training of this length, for dashboards."""
        self._storage.set_trial_intermediate_value(self._trial_id(number), images, score)
        self.trial(number).set_user_attr(f"score_after_{images}_images", score)

    def trial(self, number: int) -> optuna.Trial:
        return optuna.Trial(self.optuna, self._trial_id(number))

    def set_params(
        self, number: int, params: Mapping[str, Any], distributions: Mapping[str, BaseDistribution]
    ) -> None:
        trial = self._trial_id(number)
        for name, value in params.items():
            distribution = distributions[name]
            internal = distribution.to_internal_repr(value)
            self._storage.set_trial_param(trial, name, internal, distribution)

    def _trial_id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._id, number)


class _WithoutRungScores(optuna.Study):
    """TPE fails on intermediate values in a study of two objectives, so samplers see none."""

    def _get_trials(self, *arguments: Any, **options: Any) -> list[FrozenTrial]:
        trials = [copy(trial) for trial in super()._get_trials(*arguments, **options)]
        for trial in trials:
            trial.intermediate_values = {}
        return trials


def check_storage(url: str | None) -> None:
    """Refuse a database that cannot be used, before any images are read."""
    if url is not None:
        try:
            with _database(url):
                pass
        except OSError as error:
            raise UserError(str(error)) from None


@contextmanager
def open_study(
    run: Path, url: str | None, run_id: str, objectives: Sequence[str], *, is_new: bool
) -> Iterator[StoredStudy]:
    """Call with the run locked. `is_new` says that the run has trained nothing yet."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if url is None:
        yield StoredStudy(_journal(run.absolute() / JOURNAL), _NAME, objectives)
        return
    with _database(url) as storage:
        name = f"{_NAME}-{run_id}"
        if not is_new and name not in optuna.get_all_study_names(storage):
            raise UserError(f"the database no longer has this run's study, {name}")
        yield StoredStudy(storage, name, objectives)


def copy_of_study(run: Path, url: str | None, run_id: str) -> optuna.Study:
    """In memory. The run need not be locked."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if url is None and not (run / JOURNAL).exists():
        raise UserError(f"{run} has no {JOURNAL}")
    name, memory = _NAME if url is None else f"{_NAME}-{run_id}", InMemoryStorage()
    with _database(url) if url else nullcontext(_journal(run.absolute() / JOURNAL)) as storage:
        optuna.copy_study(from_study_name=name, from_storage=storage, to_storage=memory)
    return optuna.load_study(study_name=name, storage=memory)


def _journal(path: Path) -> JournalStorage:
    lock: Any = _AlreadyLocked()
    try:
        return JournalStorage(JournalFileBackend(str(path), lock))
    except ValueError:
        raise UserError(f"{path} is damaged; continuing the search mends it") from None


@contextmanager
def _database(url: str) -> Iterator[RDBStorage]:
    from sqlalchemy.exc import SQLAlchemyError

    if url.count("@") > 1:  # the driver would print the rest of the password as a host's name
        raise UserError("storage=: write an @ in the user's name or the password as %40")
    url = url.replace("postgres://", "postgresql://").replace(
        "postgresql://", "postgresql+psycopg://"
    )
    try:
        try:
            storage = RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
        except (ImportError, ValueError) as error:
            raise UserError(
                f"storage=: {error.__cause__ or error}; for PostgreSQL, write "
                'postgresql://USER:PASSWORD@HOST/DATABASE and pip install ".[postgres]"'
            ) from None
        yield storage
        storage.engine.dispose()
    except (SQLAlchemyError, StorageInternalError) as error:
        reason = str(error.__cause__ or error).splitlines()[0]
        raise OSError(f"storage=: the database cannot be used ({reason})") from None


class _AlreadyLocked:
    """The whole folder is locked, and a lock file of the journal's own could outlive a crash."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass
