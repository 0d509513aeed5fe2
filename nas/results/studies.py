"""Where a search's Optuna study lives: in a journal in the run's folder, or in a database."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.exceptions import StorageInternalError
from optuna.storages import BaseStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalStorage

from nas.errors import UserError

_NAME = "search"


class StoredStudy:
    def __init__(self, storage: BaseStorage, name: str) -> None:
        self.optuna = optuna.create_study(
            storage=storage,
            study_name=name,
            directions=["maximize", "minimize"],
            load_if_exists=True,
        )
        self._storage, self._id = storage, storage.get_study_id_from_name(name)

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


def check_storage(url: str | None) -> None:
    """Refuse a database that cannot be used, before any images are read."""
    if url is not None:
        try:
            with _database(url):
                pass
        except OSError as error:
            raise UserError(str(error)) from None


@contextmanager
def open_study(run: Path, url: str | None, run_id: str, *, is_new: bool) -> Iterator[StoredStudy]:
    """Call with the run locked. `is_new` says that the run has trained nothing yet."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if url is None:
        journal = run.absolute() / "study.log"
        if journal.exists():  # a line cut short by a crash would corrupt the next one
            os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
        lock: Any = _AlreadyLocked()
        yield StoredStudy(JournalStorage(JournalFileBackend(str(journal), lock)), _NAME)
        return
    with _database(url) as storage:
        name = f"{_NAME}-{run_id}"
        if not is_new and name not in optuna.get_all_study_names(storage):
            raise UserError(f"the database no longer has this run's study, {name}")
        yield StoredStudy(storage, name)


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
