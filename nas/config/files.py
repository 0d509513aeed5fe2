"""Where the bundled YAML files are, and reading those and the user's."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nas.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package; a checkout has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
DEEPEST_YAML, MOST_YAML_VALUES = 32, 10_000


def choices(group: str) -> list[str]:
    """The names of a config group's bundled files."""
    return sorted(path.stem for path in (CONF / group).glob("[!_]*.yaml"))


def own_file(group: str, choice: str, folder: str | None) -> Path | None:
    """The user's file that `group=choice` names, if any: by its path, or in `--config-dir`."""
    if choice.lower().endswith((".yaml", ".yml")):
        inside = Path(folder or "", group, choice).expanduser()
        return inside if folder and inside.is_file() else Path(choice).expanduser()
    if folder and (path := Path(folder, group, f"{choice}.yaml").expanduser()).is_file():
        return path
    if choice not in choices(group):
        hint = "; for your own images, use data.path=DIR" if group == "data" else ""
        known = ", ".join(choices(group)) + ("" if group == "init" else ", or FILE.yaml")
        raise UserError(f"unknown {group} {choice!r}; the choices are {known}{hint}")
    return None


def read_yaml(path: Path, what: str) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            _check_extent(yaml.parse(file))
            file.seek(0)
            written = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"cannot read the {what} {path}: {' '.join(str(error).split())}") from None
    if not isinstance(written, dict):
        raise UserError(f"the {what} {path} must have lines of the form `name: value`")
    return {str(name): value for name, value in written.items()}


class _Extent(NamedTuple):
    """Of a YAML node, with its aliases written out."""

    values: int
    levels: int


def _check_extent(events: Iterable[yaml.Event]) -> None:
    """Refuse, before it is built, what is too deep or too large once its aliases are copied."""
    anchored: dict[str | None, _Extent] = {}
    unclosed: list[tuple[str | None, int]] = []  # each with the count of values before it
    deepest: list[int] = [0]  # for the document, and for each unclosed node, the levels within it
    values = 0
    for event in events:
        extent = _Extent(0, 0)
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            deepest.append(0)
            extent = _Extent(1, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            anchored[anchor] = _Extent(values - before, deepest.pop() + 1)
            extent = _Extent(0, anchored[anchor].levels)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor in dict(unclosed):
                raise ValueError(f"*{event.anchor} stands inside what it stands for")
            extent = anchored.get(event.anchor, _Extent(1, 0))
        elif isinstance(event, yaml.ScalarEvent):
            extent = _Extent(1, 0)
        values, deepest[-1] = values + extent.values, max(deepest[-1], extent.levels)
        if len(unclosed) + extent.levels > DEEPEST_YAML:
            raise ValueError(f"it is nested more than {DEEPEST_YAML} levels deep")
        if values > MOST_YAML_VALUES:
            raise ValueError(f"it has more than {MOST_YAML_VALUES:,} values, counting its aliases'")
