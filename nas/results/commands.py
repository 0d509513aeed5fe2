"""The code and the commands that views hand to the user. They work from any folder."""

import shlex
from pathlib import Path

from nas.run.config import raw_config
from nas.run.migration import is_earlier_timm_export
from nas.run.records import EntrantRecord, NetworkRecord
from search_spaces.architecture import TIMM

_PATH_OPTIONS = ("data.path", "data.classes", "data.cache", "arch", "weights")


def load_code(run: Path, export: str) -> str:
    return f"import nas\nmodel = nas.load({_absolute(run, 'export', export)!r})"


def baseline_code(run: Path, row: EntrantRecord) -> str:
    """Loads the baseline if it was exported, and otherwise makes it."""
    if row.export and not is_earlier_timm_export(run / "export" / row.export):
        return load_code(run, row.export)
    if row.role != "timm":
        return train_command(run, row, pretrained=row.pretrained)
    folder = row.export and f"local-dir:{_absolute(run, 'export', row.export)}"
    weights = ", pretrained=True" if folder or row.pretrained else ""
    name = folder or row.entrant.removeprefix(TIMM)
    return f"import timm\nmodel = timm.create_model({name!r}{weights})"


def train_command(run: Path, network: NetworkRecord, *, pretrained: bool) -> str:
    return _command("train", _arch_option(run, network), *["init=pretrained"] * pretrained)


def describe_command(run: Path, network: NetworkRecord) -> str:
    return _command("describe", _arch_option(run, network))


def compare_command(run: Path) -> str:
    return _command("compare", f"run={_absolute(run)}")


def export_command(run: Path, export: str, *options: str) -> str:
    return _command("export", f"run={_absolute(run)}", f"name={export}", *options)


def predict_command(run: Path, export: str) -> str:
    model = f"model={_absolute(run, 'export', export)}"
    return _command("predict", model, "data.path=PICTURES", "out=labels.csv")


def repeating_command(run: Path, recorded: str) -> str:
    """The run's `recorded` command, made to do the same again in a new folder."""
    config, words = raw_config(run) or {}, shlex.split(recorded)
    # A run that was continued from another folder has its paths in their new form.
    stored = config | {f"data.{name}": value for name, value in config.get("data", {}).items()}
    again = []
    for word in words:
        name = word.lstrip("+").partition("=")[0]
        if name in _PATH_OPTIONS and stored.get(name):
            again.append(f"{name}={stored[name]}")
        elif name != "run":
            again.append(word)
    moves = [f"cd {shlex.quote(config['started_in'])}"] if "started_in" in config else []
    return "\n".join([*moves, shlex.join(again)])


def _command(name: str, *options: str) -> str:
    return shlex.join(["python", "-m", f"nas.{name}", *options])


def _arch_option(run: Path, network: NetworkRecord) -> str:
    return f"arch={_absolute(run, 'architectures', f'{network.fingerprint}.json')}"


def _absolute(run: Path, *inside: str) -> str:
    return run.resolve().joinpath(*inside).as_posix()
