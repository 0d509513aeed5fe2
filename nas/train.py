"""The train command, and `nas.fit`."""

from typing import TYPE_CHECKING, Any

from nas.command import run_command

if TYPE_CHECKING:
    from nas.results.opened import OpenedRun


def fit(*arguments: str, **options: Any) -> OpenedRun:
    """Train one network, test it and export it.

    The options are those of `python -m nas.train`, given as for `nas.find`.
    """
    # Imported here, so that --help needs none of them.
    from nas.config.architectures import Template
    from nas.config.settings import TrainSettings
    from nas.results.opened import open_run
    from nas.run.config import located
    from nas.run.exporting import export
    from nas.run.request import requested
    from nas.run.run import is_settled, start_run
    from nas.study.recording import record_training

    settings = requested(TrainSettings, arguments, options)
    template = Template(settings.arch, settings.knobs)

    from nas.study.single import plan_training  # torch loads here, after mistakes are answered
    from nas.tracking.publish import log_training

    single = plan_training(located(settings, f"train-{template.name}"), template)
    if is_settled(single.setup):
        return open_run(single.setup.folder).printed()

    with start_run(single.setup) as run:
        with run.executor() as executor:
            run.announce(str(single), f"{single.job.images:,} images", executor.hardware)
            executor.prepare(single.job)
            training = single.run(executor)
        too_slow = run.latencies.complaint(training.architecture, run.setup.limits.latency_ms)
        results = record_training(run, training, export(run, single.jobs), executor.hardware)
        finished = open_run(run.folder).printed()
        log_training(settings.wandb, run.folder, run.config, results)
    if too_slow:
        raise too_slow
    return finished


def main(*arguments: str) -> None:
    """`fit`, in a process that does nothing else, which may be one of several under `torchrun`."""
    from nas.config.settings import TrainSettings
    from nas.run.request import requested

    settings = requested(TrainSettings, arguments, {})

    from nas.training.choice import choose_device
    from nas.training.parallel import process_group, rank
    from nas.workers.here import assist, dismiss
    from nas.workers.process import dedicate_process

    dedicate_process()
    with process_group(choose_device(settings.device, settings.recipe.without_length())):
        if rank() > 0:
            assist()
        else:
            fit(*arguments)
            dismiss()


if __name__ == "__main__":
    run_command("train", main)
