"""What a command or a call asks for: its options, over the defaults or over a stored run's."""

import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from nas.config.compose import read_settings, split_options
from nas.config.groups import Config
from nas.config.keywords import as_arguments
from nas.config.settings import SearchSettings, Settings, TrainSettings
from nas.errors import UserError
from nas.run.config import raw_config, read_config, storage_url
from nas.run.images import PLACES, from_here
from nas.run.inheritance import kept_arguments
from nas.run.migration import WAS_CUT

_WHERE = ("device", "workers")
_WHERE_ELSE = ("launcher", "checkpoint_minutes", "hang_minutes")
_COMPARABLE = (
    *("run", "recipe.images", "recipe.epochs", "compare", "baselines", "data.path", "data.cache"),
    *_WHERE,
    *_WHERE_ELSE,
    "report",
)
"""The options and groups of options that `nas.compare` takes."""


def requested[S: Settings](
    kind: type[S], arguments: Sequence[str], keywords: Mapping[str, Any]
) -> S:
    """The settings of a command that trains.

    Given a run's folder but not its `space` or `arch`, they are that run's, but for what is given.
    Given an export as `arch`, the data options are those of its run, in the same way.
    """
    arguments = [*arguments, *as_arguments(keywords)]
    options = split_options(arguments)
    run = Path(options.get("run", "")).expanduser()
    if "run" not in options or options.keys() & {"space", "arch"} or not raw_config(run):
        kept = kept_arguments(arguments) if issubclass(kind, TrainSettings) else []
        if kept:
            _note_once(f"kept from the network's run: {shlex.join(kept)}")
        return read_settings(kind, [*kept, *arguments])
    stored = _movable(run, kind)
    # The device and the workers are chosen anew, unless the run's command had named them.
    named = split_options(shlex.split(stored["command_line"])[3:])
    fresh = [name for name in _WHERE if name not in named]
    return read_settings(kind, arguments, _without(stored, fresh))


@cache  # a command asks for its settings more than once
def _note_once(note: str) -> None:
    print(f"Note: {note}", file=sys.stderr)


def requested_comparison(arguments: Sequence[str], run: Path) -> SearchSettings:
    """A finished search's settings, with the changes that `nas.compare` was given."""
    if raw_config(run) is None:
        raise UserError(f"{run} has no config.yaml, which says how its networks were trained")
    stored = _movable(run, SearchSettings)
    if stored.get(WAS_CUT):
        raise UserError(
            f"the networks of {run} were cut from a parent, and cannot be trained again; "
            "repeat its search in a new folder"
        )
    left_behind = (*_WHERE, *_WHERE_ELSE, "storage", "wandb", "report", "command_line")
    stored = _without(stored, left_behind)
    return read_settings(SearchSettings, arguments, stored, only=_COMPARABLE, command="compare")


def _movable(run: Path, kind: type[Settings]) -> Config:
    """The run's config, with paths that also lead somewhere from another folder."""
    stored = read_config(run, kind)
    assert stored is not None
    data = {name: from_here(stored, stored["data"][name]) for name in PLACES}
    files = {n: from_here(stored, stored[n]) for n in ("arch", "claims", "weights") if n in stored}
    if any(run.glob("imagenet/[!.]*")):  # the run has its own copy
        files["weights"] = None
    return stored | files | {"data": stored["data"] | data, "storage": storage_url(stored)}


def _without(config: Config, names: Collection[str]) -> Config:
    return {name: value for name, value in config.items() if name not in names}
