"""Keeping a copy of a search up to date, in a W&B sweep or in offline records.

Each run's summary is sealed with a digest of its contents. What is missing is found by reading the
seals from the copy itself, so there is no state to lose when an upload is interrupted.
"""

import shutil
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import wandb
from filelock import FileLock, Timeout

from nas.config.wandb import WandbSettings
from nas.errors import UserError
from nas.run.records import SearchResults
from nas.tracking.client import one_line, record
from nas.tracking.dashboard import describes, save_workspace, sweep_config
from nas.tracking.entries import SUPERSEDED, Entry, digest, search_entries

Progress = Callable[[float], None]
"""Reports a step forward, with the extra seconds that the next step may need."""

_SEAL = "content_digest"
_LISTING_SECONDS = 60  # the client fetches every sweep of a project by itself


class Mirror(ABC):
    """A copy of a search for W&B, which each update adds the missing runs to."""

    def __init__(self, run: Path, settings: WandbSettings, progress: Progress) -> None:
        self.run, self.settings, self.progress = run, settings, progress
        self.location = str(run / "wandb")
        self._lock = FileLock(run / "wandb" / f"{digest(settings.project, settings.mode)}.lock")
        self._seals: set[str] | None = None

    def update(self, results: SearchResults) -> None:
        if self._seals is None:
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                raise UserError(f"another process is uploading {self.run} to W&B") from None
            self._seals = self._read_seals(results)
        for seal, entry in self._missing(results, self._seals).items():
            self._write(entry, results.run.id, seal)
            self._seals.add(seal)

    def complete(self, results: SearchResults, pauses: Sequence[float]) -> str:
        """Updates the copy, and reads it back after each pause until it is all there.

        W&B's client drops refused data silently.
        """
        self._seals = None
        self.update(results)
        for pause in pauses:
            time.sleep(pause)
            if not (missing := self._missing(results, self._read_seals(results))):
                return self.location
        raise UserError(f"W&B has not confirmed {len(missing)} of the runs")

    def _missing(self, results: SearchResults, seals: set[str]) -> dict[str, Entry]:
        return {
            seal: entry
            for entry in self._entries(results)
            if (seal := digest(vars(entry), self.settings.project, self.settings.mode)) not in seals
        }

    def _entries(self, results: SearchResults) -> list[Entry]:
        return search_entries(self.run, results)

    @abstractmethod
    def _read_seals(self, results: SearchResults) -> set[str]: ...

    @abstractmethod
    def _write(self, entry: Entry, group: str, seal: str) -> None: ...


class OfflineMirror(Mirror):
    """Records in the run's folder, for `wandb sync` to upload later."""

    def _read_seals(self, results: SearchResults) -> set[str]:
        return {path.read_text() for path in self.run.glob(f"wandb/offline-run-*/{_SEAL}")}

    def _write(self, entry: Entry, group: str, seal: str) -> None:
        for outdated in self.run.glob(f"wandb/offline-run-*-{entry.id}"):
            shutil.rmtree(outdated)
        run = record(entry, self.settings, group=group, progress=self.progress)
        Path(run.settings.sync_dir, _SEAL).write_text(seal)


class SweepMirror(Mirror):
    """A sweep on the W&B server, with a workspace."""

    _sweep: str | None = None
    _entrants: dict[str, str]
    """The names of the comparison's runs on the server, by id."""
    _workspace = ""
    """A line with its URL, or with why there is none."""

    def update(self, results: SearchResults) -> None:
        super().update(results)
        self._workspace = self._workspace or self._save_workspace(results)

    def complete(self, results: SearchResults, pauses: Sequence[float]) -> str:
        self._workspace = ""  # one that was refused during the search gets another chance
        return f"{super().complete(results, pauses)}\n{self._workspace}"

    def _save_workspace(self, results: SearchResults) -> str:
        try:
            return f"Workspace: {save_workspace(self.settings, results, self.location)}"
        except Exception as error:  # whatever it is, the runs do not depend on their charts
            traceback.print_exc()
            return f"The workspace could not be saved: {one_line(error)}"

    def _entries(self, results: SearchResults) -> list[Entry]:
        entries = super()._entries(results)
        if not results.finished:
            return entries
        current = {entry.id for entry in entries}
        return entries + [
            Entry(id, name, "comparison", [SUPERSEDED])
            for id, name in self._entrants.items()
            if id not in current
        ]

    def _read_seals(self, results: SearchResults) -> set[str]:
        api = wandb.Api()
        entity = self.settings.entity or api.settings["entity"] or api.default_entity
        self.settings = replace(self.settings, entity=entity)
        project = self.settings.project
        assert project
        self.progress(_LISTING_SECONDS)
        try:
            filters = {"group": results.run.id}
            runs = list(api.runs(f"{entity}/{project}", filters, per_page=200, lazy=False))
            sweeps = [] if self._sweep else list(api.project(project, entity).sweeps())
        except ValueError as error:
            if "Could not find project" not in str(error):
                raise
            runs, sweeps = [], []
        if not self._sweep:
            found = next((s.id for s in sweeps if describes(s.config, results)), None)
            # Runs that came by `wandb sync` have no sweep yet.
            self._sweep = found or wandb.sweep(
                sweep_config(results), entity, project, prior_runs=[run.id for run in runs]
            )
            self.location = api.from_path(f"{entity}/{project}/sweeps/{self._sweep}").url
        self._entrants = {run.id: run.name for run in runs if run.job_type == "comparison"}
        return {run.summary_metrics.get(_SEAL) for run in runs if run.state == "finished"}

    def _write(self, entry: Entry, group: str, seal: str) -> None:
        record(
            entry,
            self.settings,
            group=group,
            sweep=self._sweep,
            seal={_SEAL: seal},
            progress=self.progress,
        )
