"""What every command shares: help, Hydra's flags, and errors as one line."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

from nas.errors import UserError, without_passwords
from nas.machine import collect_rarely
from nas.usage import USAGES

_START_RUNS = ("search", "train", "ablate")
_SHORT_FLAGS = {"-c": "--cfg", "-m": "--multirun", "-cd": "--config-dir"}


def run_command(name: str, main: Callable[..., object]) -> None:
    """Call `main` with the command line's `name=value` arguments, as often as that asks for."""
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(USAGES[name].strip())
        return

    collect_rarely()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        flags, arguments = _flags(sys.argv[1:])
        if "--cfg" in flags:
            print(_as_yaml(name, arguments, flags["--cfg"]), end="")
        elif "--multirun" in flags:
            for each in _sweep(name, arguments):
                main(*each)
        else:
            main(*arguments)
    except (UserError, OSError) as error:
        print(f"error: {without_passwords(str(error))}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt as interruption:
        print(f"\nStopped. {interruption}".rstrip(), file=sys.stderr)
        sys.exit(130)


def _flags(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The flags with their values, and the arguments, among which `--config-dir=DIR` counts."""
    flags, arguments, rest = {}, [], iter(words)
    for word in rest:
        flag, _, value = word.partition("=")
        flag = _SHORT_FLAGS.get(flag, flag)
        if flag in ("--multirun", "--resolve"):
            flags[flag] = ""
        elif flag == "--cfg":
            flags[flag] = value or next(rest, "")
        elif flag == "--config-dir":
            arguments.append(f"{flag}={value or next(rest, '')}")
        else:
            arguments.append(word)
    return flags, arguments


def _settings(name: str, arguments: Sequence[str]) -> Any:
    """Those that the command would start from. `auto` is decided later, by the images."""
    from nas.config.compose import read_settings, split_options
    from nas.config.settings import COMMANDS, Settings
    from nas.run.reading import run_path
    from nas.run.request import requested, requested_comparison

    if name == "compare":
        return requested_comparison(
            arguments, run_path(split_options(arguments).get("run", "auto"))
        )
    if issubclass(kind := COMMANDS[name], Settings):
        return requested(kind, arguments, {})
    return read_settings(kind, arguments)


def _as_yaml(name: str, arguments: Sequence[str], part: str) -> str:
    import yaml

    if part != "job":
        raise UserError("write --cfg job, which shows the command's options")
    settings = asdict(_settings(name, arguments))
    settings.pop("command_line", None)
    if settings.get("storage"):
        settings["storage"] = without_passwords(settings["storage"])
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _sweep(name: str, arguments: Sequence[str]) -> Iterator[list[str]]:
    """Each combination of the values, all checked first. New runs go to numbered folders."""
    from nas.config.options import sweep_values
    from nas.run.config import new_folder

    named = (argument.partition("=") for argument in arguments)
    values = [[f"{option}={each}" for each in sweep_values(text)] for option, _, text in named]
    sweep = [list(combination) for combination in product(*values)]
    checked = [_settings(name, each) for each in sweep]
    if name in _START_RUNS and len({settings.run for settings in checked}) < len(sweep):
        automatic = new_folder("multirun")
        for number, (each, settings) in enumerate(zip(sweep, checked, strict=True)):
            parent = automatic if settings.run == "auto" else settings.run
            each.append(f"run={Path(parent, str(number))}")
    for number, each in enumerate(sweep):
        print(f"#{number}: {' '.join(map(without_passwords, each))}", flush=True)
        yield each
