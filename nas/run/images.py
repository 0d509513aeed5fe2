"""The way from a finished run, or an export that lies in one, back to the run's images."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from nas.config.groups import Config
from nas.data.dataset import Dataset
from nas.data.recorded import load_for_run
from nas.data.settings import DataSettings
from nas.errors import UserError
from nas.run.config import raw_config

PLACES = ("path", "classes", "cache")
"""The `data.*` options that are paths."""


def run_around(path: Path) -> Path | None:
    """The run that this export, or this file of an export or of `architectures/`, lies in."""
    path = path.expanduser().resolve()
    for folder in [path, *path.parents][:3]:
        if folder.name in ("export", "architectures"):
            # The exports of a search before it was extended are in `earlier/N_trials`.
            runs = (folder.parent, *folder.parents[2:3])
            return next((run for run in runs if "data" in (raw_config(run) or {})), None)
    return None


def from_here(config: Config, path: str | None) -> str | None:
    """A path in a run's config, so that it also leads somewhere from another folder."""
    started_in = Path(config.get("started_in", "."))
    if path and started_in.resolve() != Path.cwd() and (started_in / path).exists():
        return str(started_in / path)
    return path


def data_options(config: Config) -> dict[str, Any]:
    """Those of a run's config, whichever release wrote it."""
    data = config["data"]
    options = {own.name: data[own.name] for own in fields(DataSettings) if own.name in data}
    return options | {name: from_here(config, data[name]) for name in PLACES if name in data}


def dataset_of(run: Path, **moved: Any) -> Dataset:
    """The images and splits that this run had. `moved` has the new values of any `PLACES`."""
    if (config := raw_config(run)) is None:
        raise UserError(f"{run} has no config.yaml, which says where its images are")
    try:
        settings = DataSettings(**data_options(config) | moved)
        dataset, _ = load_for_run(settings, config["data"]["size"], run, config["data"])
    except ValueError as error:
        raise UserError(f"{error}. If the run's images have moved, give data.path=") from None
    if dataset.fingerprint != config["data"]["fingerprint"]:
        raise UserError(
            f"the images, labels or splits in {settings.path or settings.hub} are not those that "
            f"{run} was trained on; give those as data.path="
        )
    return dataset
