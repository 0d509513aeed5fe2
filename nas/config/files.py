"""Where the bundled YAML files are, and reading those and the user's."""

from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nas.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package; a checkout has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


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
            written = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"cannot read the {what} {path}: {' '.join(str(error).split())}") from None
    if not isinstance(written, dict):
        raise UserError(f"the {what} {path} must have lines of the form `name: value`")
    return {str(name): value for name, value in written.items()}
