"""What every command shares: help, Hydra's flags, and errors as one line."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path

from nas.config.usage import USAGES
from nas.errors import UserError, without_passwords

_SHORT_FLAGS = {"-c": "--cfg", "-m": "--multirun", "-cd": "--config-dir"}


def run_command(name: str, main: Callable[..., object]) -> None:
    """Call `main` with the command line's `name=value` arguments, as often as that asks for."""
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(USAGES[name].strip())
        return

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


def _as_yaml(name: str, arguments: Sequence[str], part: str) -> str:
    """The settings that the command would start from. `auto` is decided later, by the images."""
    from dataclasses import asdict

    import yaml

    from nas.config.compose import read_settings
    from nas.config.settings import COMMANDS

    if part != "job":
        raise UserError("write --cfg job, which shows the command's options")
    if name not in COMMANDS:
        raise UserError(f"nas.{name} takes its options from the run's config.yaml")
    settings = asdict(read_settings(COMMANDS[name], arguments))
    settings.pop("command_line", None)
    if settings.get("storage"):
        settings["storage"] = without_passwords(settings["storage"])
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _sweep(name: str, arguments: Sequence[str]) -> Iterator[list[str]]:
    """Each combination of the values, all checked first. New runs go to numbered folders."""
    from datetime import datetime

    from nas.config.compose import read_settings
    from nas.config.options import sweep_values
    from nas.config.settings import COMMANDS, Settings

    named = (argument.partition("=") for argument in arguments)
    values = [[f"{option}={each}" for each in sweep_values(text)] for option, _, text in named]
    sweep = [list(combination) for combination in product(*values)]
    if kind := COMMANDS.get(name):
        runs = [read_settings(kind, each) for each in sweep]
        if issubclass(kind, Settings) and len(folders := {run.run for run in runs}) == 1:
            parent = folders.pop()
            if parent == "auto":
                parent = f"runs/multirun-{datetime.now():%Y%m%d-%H%M%S}"
            sweep = [[*each, f"run={Path(parent, str(n))}"] for n, each in enumerate(sweep)]
    for number, each in enumerate(sweep):
        print(f"#{number}: {without_passwords(' '.join(each))}", flush=True)
        yield each
