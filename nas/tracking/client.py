"""Writing one W&B run, and nothing about this machine with it."""

from collections.abc import Callable
from pathlib import Path

import wandb

from nas.config.wandb import WandbSettings
from nas.tracking.entries import Entry

_SLOWEST_BYTES_PER_SECOND = 100_000


def one_line(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".") or repr(error)


def record(
    entry: Entry,
    settings: WandbSettings,
    *,
    group: str | None = None,
    sweep: str | None = None,
    seal: dict[str, str] | None = None,
    progress: Callable[[float], None] = lambda extra_seconds: None,
) -> wandb.Run:
    """Creates the run, or adds what it lacks. `seal` joins the summary after everything else."""
    private = wandb.Settings(
        console="off",
        disable_git=True,
        save_code=False,
        host="",
        program="inception-nas",
        symlink=False,
        x_disable_machine_info=True,
        x_disable_meta=True,
        x_disable_stats=True,
        x_save_requirements=False,
    )
    if sweep:
        private.sweep_id = sweep
    online = settings.mode == "online"
    with wandb.init(
        entity=settings.entity,
        project=settings.project,
        mode=settings.mode,
        id=entry.id,
        resume="allow" if online and entry.id else None,
        name=entry.name,
        group=group,
        job_type=entry.job_type,
        tags=entry.tags,
        settings=private,
    ) as run:
        run.config.update(entry.config, allow_val_change=True)  # type: ignore[no-untyped-call]
        run.define_metric("train_loss", step_metric="images")
        # With explicit steps, a resumed run drops the rows that the server already has.
        for step, loss in enumerate(entry.curve):
            images = round(entry.images * (step + 1) / len(entry.curve))
            run.log({"train_loss": loss, "images": images}, step=step, commit=True)
        run.summary.update(entry.summary)
        for name, rows in entry.tables.items():
            columns = list({column: None for row in rows for column in row})
            data = [[row.get(column) for column in columns] for row in rows]
            run.summary[name] = wandb.Table(columns=[*columns], data=data) if rows else None
        for name, export in entry.exports.items():
            progress(sum(export["files"].values()) / _SLOWEST_BYTES_PER_SECOND)
            artifact = wandb.Artifact(f"{group}-{name}", "model", metadata=export["metadata"])
            for file in export["files"]:
                path = Path(run.settings.root_dir, "export", name, file)
                artifact.add_file(str(path), file, skip_cache=True, policy="immutable")
            run.log_artifact(artifact)
            if online:
                artifact.wait()  # a failed upload is otherwise silent
        run.summary.update(seal or {})
    progress(0)
    return run
