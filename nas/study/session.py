"""Opening a run's folder and its workers, for every command that trains."""

import secrets
import shlex
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from nas.config.migration import WAS_CUT, set_aside
from nas.config.settings import StudySettings
from nas.config.stored import (
    Config,
    command_of,
    is_extended,
    read_config,
    refuse_changes,
    write_config,
)
from nas.errors import UserError, without_passwords
from nas.results.run_folder import PROGRESS, RESULTS, keep_earlier_results, locked
from nas.study.setup import Setup
from nas.workers.launcher import Launcher
from nas.workers.local import LocalLauncher
from nas.workers.pool import Pool, open_pool
from nas.workers.slurm import SlurmLauncher


@contextmanager
def open_run(setup: Setup[Any], **facts: Any) -> Iterator[Config]:
    """Start a run in a new or empty folder, or continue one with the same settings and facts."""
    run, config = setup.run, setup.config(**facts)
    again = f"repeat the command with {shlex.quote(f'run={run.as_posix()}')}"
    with locked(run):
        if stored := read_config(run, setup.settings):
            refuse_changes(run, stored, config)
        with continuable(again):
            if stored and stored.get(WAS_CUT):
                set_aside(run)
                stored = None
            elif stored and is_extended(stored, config):
                keep_earlier_results(run)
            config["id"] = (stored or {}).get("id") or secrets.token_hex(6)
            config["command_line"] = command_line(command_of(setup.settings))
            write_config(run, config)
            setup.latencies.keep()
            yield config


def is_settled(setup: Setup[Any], **facts: Any) -> bool:
    """Whether this is the command of a finished run whose networks were cut from a parent.

    Those cannot be trained again, so its stored results stand.
    """
    run, config = setup.run, setup.config(**facts)
    if not (stored := read_config(run, setup.settings)) or not stored.get(WAS_CUT):
        return False
    refuse_changes(run, stored, config)
    is_finished = (run / RESULTS).exists() and not (run / PROGRESS).exists()
    return is_finished and not is_extended(stored, config)


@contextmanager
def continuable(how: str) -> Iterator[None]:
    """Say how to go on, after an interruption or a failure of the disk or the database."""
    try:
        yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"To continue, {how}") from None
    except OSError as error:
        raise UserError(f"{error}; nothing finished is lost: mend that, then {how}") from None


def command_line(name: str) -> str:
    return shlex.join(map(without_passwords, ["python", "-m", f"nas.{name}", *sys.argv[1:]]))


def show_data(setup: Setup[Any]) -> None:
    """Record which image is in which split, and what the network sees of them."""
    from nas.results.preview import write_preview

    if not (splits := setup.run / "splits.csv").exists():
        setup.dataset.write_splits(splits)
    if not (preview := setup.run / "preview.png").exists():
        write_preview(preview, setup.dataset, setup.augmentation)


def print_plan(setup: Setup[Any], *clauses: str) -> None:
    print(
        f"Plan: {'; '.join([setup.describe_data(), *clauses])}; run={setup.run}",
        *(f"Note: {note}" for note in setup.notes),
        sep="\n",
        flush=True,
    )


def open_workers(setup: Setup[Any]) -> AbstractContextManager[Pool]:
    settings: StudySettings = setup.settings
    launcher: Launcher = LocalLauncher(setup.devices)
    if settings.launcher.name == "slurm":
        launcher = SlurmLauncher(settings.launcher, setup.devices)
        print(f"Submitting {len(setup.devices)} workers to Slurm.", file=sys.stderr)
    return open_pool(
        launcher,
        setup.run,
        setup.dataset.folder,
        checkpoint_seconds=60 * settings.checkpoint_minutes,
        hang_seconds=60 * settings.hang_minutes,
    )
