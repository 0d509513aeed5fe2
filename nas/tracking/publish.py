"""What the commands call. Each function does nothing unless `settings.project` is set."""

import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas.config.wandb import WandbSettings
from nas.errors import UserError
from nas.run.config import PRIVATE
from nas.run.reading import read_results
from nas.run.records import TrainResults
from nas.tracking.entries import flatten
from nas.tracking.process import Uploader

POLL_SECONDS = 5.0
LONGEST_WAIT_SECONDS = 180.0
CONFIRMATION_PAUSES = (0, 1, 3, 6)


def check(settings: WandbSettings) -> None:
    """Refuses a bad name or a missing key, without using the network."""
    if settings.project is None:
        return
    _check_names(settings)
    if settings.mode == "online":
        with tempfile.TemporaryDirectory() as folder:
            _run("check", Path(folder), settings)


def _check_names(settings: WandbSettings) -> None:
    for option, name in ("project", settings.project), ("entity", settings.entity):
        if name is not None and (not name.strip() or len(name) > 128 or set(name) & set("/\\#?%:")):
            raise UserError(
                f"wandb.{option}={name!r} must have 1 to 128 characters, and none of / \\ # ? % :"
            )


@contextmanager
def following(run: Path, settings: WandbSettings) -> Iterator[None]:
    """Publishes the search that runs inside the block. Trouble with W&B is only ever printed."""
    if settings.project is None:
        yield
        return
    with ExitStack() as stack:
        uploader, problem = None, ""
        try:
            timing = {"poll": POLL_SECONDS, "pauses": CONFIRMATION_PAUSES}
            uploader = stack.enter_context(Uploader("follow", run, settings, **timing))
        except OSError as error:
            problem = str(error)
        yield
        if uploader:
            try:
                print(f"W&B: {uploader.finish(LONGEST_WAIT_SECONDS)}")
                return
            except UserError as error:
                problem = str(error)
    options = [f"run={run}", f"wandb.project={settings.project}"]
    options += [f"wandb.entity={settings.entity}"] if settings.entity else []
    print(f"{problem}. Upload the rest with: python -m nas.report {shlex.join(options)}")


def upload(run: Path, settings: WandbSettings) -> str:
    """Sends what the project lacks. Returns lines with its links, or the offline folder."""
    if settings.project is None:
        return ""
    read_results(run)  # refuses a folder without a search, before anything is written into it
    _check_names(settings)
    return _run("upload", run, settings, pauses=CONFIRMATION_PAUSES)


def log_training(
    settings: WandbSettings, folder: Path, config: dict[str, Any], results: TrainResults
) -> None:
    """Logs a finished training as one run: the agent's run, under `wandb agent`."""
    if settings.project is None:
        return
    best = results.exports["best"]
    training = {
        "config": flatten({name: value for name, value in config.items() if name not in PRIVATE}),
        "curve": results.training.curve,
        "images": results.training.images,
        "summary": {
            key: getattr(best, key) for key in ("val_accuracy", "flops", "params", "latency_ms")
        },
    }
    try:
        print(f"W&B: {_run('train', folder, settings, training=training)}")
    except (UserError, OSError) as error:
        line = f"{error}. The training was not uploaded"
        with suppress(UserError, OSError):
            record = _run("train", folder, replace(settings, mode="offline"), training=training)
            line = f"{error}. Upload the training with: wandb sync {shlex.quote(record)}"
        print(line)


def _run(task: str, folder: Path, settings: WandbSettings, **arguments: Any) -> str:
    with Uploader(task, folder, settings, **arguments) as uploader:
        return uploader.finish()
