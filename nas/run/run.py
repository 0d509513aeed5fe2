"""A run that is open: its folder is locked, and this process may train and export there."""

import secrets
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from nas.config.groups import Config
from nas.errors import UserError
from nas.files import write_json
from nas.run import migration
from nas.run.config import is_extended, read_config, refuse_changes, write_config
from nas.run.damage import set_damage_aside
from nas.run.executor import Executor, Workers
from nas.run.folder import PROGRESS, RESULTS, keep_earlier_results, locked
from nas.run.records import Results, as_json
from nas.run.setup import Setup
from nas.run.storage import StoredStudy, open_study
from nas.training.store import Store
from nas.workers.launcher import Launcher
from nas.workers.local import LocalLauncher
from nas.workers.pool import open_pool
from nas.workers.slurm import SlurmLauncher


class Run:
    """What every command that trains works in. `start_run` and `reopen_run` give one."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.folder = setup, setup.folder
        self.store, self.latencies = Store(setup.folder), setup.latencies
        self.opened_at = time.monotonic()

    @property
    def config(self) -> Config:
        return self.setup.config

    @property
    def has_results(self) -> bool:
        """Whether it has recorded anything that it trained, finished or not."""
        return (self.folder / PROGRESS).exists() or (self.folder / RESULTS).exists()

    @contextmanager
    def executor(self) -> Iterator[Executor]:
        """Start the workers, and meanwhile record what they will see."""
        from nas.run.preview import write_preview

        setup = self.setup
        with open_workers(setup, self.store) as workers:
            if not (splits := self.folder / "splits.csv").exists():
                setup.dataset.write_splits(splits)
            if not (preview := self.folder / "preview.png").exists():
                write_preview(preview, setup.dataset, setup.augmentation)
            yield Executor(setup, self.store, workers)

    def study(self, url: str | None) -> AbstractContextManager[StoredStudy]:
        """The search's Optuna study, in the run's folder or in the database at `url`."""
        objectives = f"val_{self.setup.metric}", "flops"
        return open_study(
            self.folder, url, self.config["id"], objectives, is_new=not self.has_results
        )

    def announce(self, *clauses: str) -> None:
        """Print the plan line, with the notes on the data."""
        print(
            f"Plan: {'; '.join([self.setup.describe_data(), *clauses])}; run={self.folder}",
            *(f"Note: {note}" for note in self.setup.notes),
            sep="\n",
            flush=True,
        )

    def write_results(self, results: Results) -> None:
        write_json(self.folder / RESULTS, as_json(results))


@contextmanager
def start_run(setup: Setup) -> Iterator[Run]:
    """Start a run in a new or empty folder, or continue one with the same settings."""
    folder = setup.folder
    with locked(folder):
        stored = _stored_alike(setup)
        with _continuable(f"repeat the command with {shlex.quote(f'run={folder}')}"):
            set_damage_aside(folder)
            if stored.get(migration.WAS_CUT):
                migration.set_aside(folder)
                stored = {}
            elif stored and is_extended(stored, setup.config):
                keep_earlier_results(folder)
            identity = stored.get("id") or secrets.token_hex(6)
            run = Run(setup.recording(id=identity, started_in=str(Path.cwd())))
            write_config(folder, run.config)
            run.latencies.keep()
            yield run


@contextmanager
def reopen_run(setup: Setup) -> Iterator[Run]:
    """Add to a finished run, whose config stays as it is."""
    with locked(setup.folder), _continuable("repeat the command"):
        set_damage_aside(setup.folder)
        setup.latencies.keep()
        yield Run(setup)


def is_settled(setup: Setup) -> bool:
    """Whether this repeats a finished run that today's code would train in another way.

    Its stored results stand, and it is not opened.
    """
    stored, folder = _stored_alike(setup), setup.folder
    is_finished = (folder / RESULTS).exists() and not (folder / PROGRESS).exists()
    return migration.WAS_CUT in stored and is_finished and not is_extended(stored, setup.config)


def open_workers(setup: Setup, store: Store) -> AbstractContextManager[Workers]:
    place = setup.workplace
    if place.launcher is None:
        from nas.workers.here import working_here

        return working_here(setup.dataset, place.devices[0], store, place.checkpoint_seconds)
    launcher: Launcher = LocalLauncher(place.devices)
    if place.launcher.name == "slurm":
        launcher = SlurmLauncher(place.launcher, place.devices)
        print(f"Submitting {len(place.devices)} workers to Slurm.", file=sys.stderr)
    return open_pool(
        launcher,
        setup.folder,
        setup.dataset.folder,
        checkpoint_seconds=place.checkpoint_seconds,
        hang_seconds=place.hang_seconds,
    )


def _stored_alike(setup: Setup) -> Config:
    """The folder's config, which is empty for a new run. Other settings than these are refused."""
    if stored := read_config(setup.folder, setup.kind):
        refuse_changes(setup.folder, stored, setup.config)
    return stored or {}


@contextmanager
def _continuable(how: str) -> Iterator[None]:
    """Say how to go on, after an interruption or a failure of the disk or the database."""
    try:
        yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"To continue, {how}") from None
    except OSError as error:
        raise UserError(f"{error}; nothing finished is lost: mend that, then {how}") from None
