"""A run's folder: its config, its Optuna study and its store of trainings."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
import yaml
from filelock import FileLock, Timeout
from optuna.distributions import BaseDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage

from nas.errors import UserError
from nas.files import write_whole
from nas.results.store import Store

FORMAT = 1
STUDY_NAME = "search"
_CONFIG = "config.yaml"
_LOCK = ".lock"
# Options that may change when a run continues: they say where it runs, not what it is.
_INCIDENTAL = {"run", "workers", "device", "data.cache", "data.path"}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.store = Store(path)
        journal = path.absolute() / "study.log"
        if journal.exists():  # a line cut short by a crash would corrupt the next one
            os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        lock: Any = _AlreadyLocked()
        self._storage = JournalStorage(JournalFileBackend(str(journal), lock))
        self.study = optuna.create_study(
            storage=self._storage,
            study_name=STUDY_NAME,
            directions=["maximize", "minimize"],
            load_if_exists=True,
        )

    def trial(self, number: int) -> optuna.Trial:
        return optuna.Trial(self.study, self._trial_id(number))

    def set_params(
        self, number: int, params: Mapping[str, Any], distributions: Mapping[str, BaseDistribution]
    ) -> None:
        for name, value in params.items():
            distribution = distributions[name]
            self._storage.set_trial_param(
                self._trial_id(number), name, distribution.to_internal_repr(value), distribution
            )

    def _trial_id(self, number: int) -> int:
        study_id = self._storage.get_study_id_from_name(STUDY_NAME)
        return self._storage.get_trial_id_from_study_id_trial_number(study_id, number)


class _AlreadyLocked:
    """The whole folder is locked, and a lock file of the journal's own could outlive a crash."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def stored_config(path: Path) -> dict[str, Any] | None:
    """The config of the run in this folder, or None if a run may start there."""
    if (path / _CONFIG).is_file():
        with suppress(yaml.YAMLError):
            config = yaml.safe_load((path / _CONFIG).read_bytes())
            if isinstance(config, dict) and config.get("format") == FORMAT and "space" in config:
                return config
    if path.is_file() or any(path.glob("[!.]*")):
        raise UserError(f"run={path} exists and is not a run; name a new or empty folder")
    return None


@contextmanager
def open_run(path: Path, config: dict[str, Any]) -> Iterator[RunFolder]:
    """Start a run in a new or empty folder, or continue one that has the same config."""
    config = {"format": FORMAT} | config
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / _LOCK).acquire(timeout=0)
    except Timeout:
        raise UserError(f"run={path} is in use by another process") from None
    with lock:
        if (stored := stored_config(path)) is None:
            write_whole(path / _CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        elif changes := list(_differences(stored, config)):
            raise UserError(
                f"run={path} was started with other settings ({'; '.join(changes[:5])}); "
                "name a new folder"
            )
        yield RunFolder(path)


def _differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), f"{name}.{key}".lstrip("."))
    elif old != new and name not in _INCIDENTAL:
        yield f"{name} was {old}, now {new}"
