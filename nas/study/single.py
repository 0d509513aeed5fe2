"""One network trained, tested and exported, in this process or across `torchrun`'s."""

from dataclasses import replace
from pathlib import Path

import torch
from tqdm import tqdm

from nas.config.architectures import Source
from nas.config.settings import TrainSettings
from nas.config.stored import Config
from nas.errors import UserError
from nas.files import write_json
from nas.results.reading import FORMAT, lengths
from nas.results.run_folder import RESULTS
from nas.results.summary import by_class
from nas.results.tables import metric_name, training_length
from nas.results.verdicts import Entrant, scores
from nas.study.exporting import complete, export
from nas.study.latency import Latencies
from nas.study.parents import fetch
from nas.study.session import open_run, print_plan, show_data
from nas.study.setup import Setup, set_up
from nas.tracking.publish import check, log_training
from nas.training.choice import choose_device
from nas.training.devices import describe
from nas.training.job import IMAGENET, SCRATCH, Job, Outcome
from nas.training.parallel import from_first, process_group, rank, world_size
from nas.training.store import Store
from nas.training.trainer import Trainer
from nas.workers.process import dedicate_process
from search_spaces import TimmModel, cost
from search_spaces.budget import format_amount


def train_one(settings: TrainSettings, source: Source) -> None:
    dedicate_process()
    check(settings.wandb)
    with process_group(choose_device(settings.device, settings.recipe.without_length())) as device:
        if rank() > 0:
            while order := from_first(None):
                _train(*order, device)
            return
        setup, job = _prepare(settings, source)
        with open_run(setup, architecture=job.architecture.fingerprint) as config:
            flops, params = map(format_amount, cost(job.architecture))
            processes = f"{world_size()} processes on " if world_size() > 1 else ""
            parents = (
                [] if job.init in (SCRATCH, IMAGENET) else [setup.parent_job(job.architecture)]
            )
            print_plan(
                setup,
                f"{source.name} with {flops} FLOPs and {params} parameters",
                f"{job.images:,} images"
                + "".join(f", after {each.images:,} for its uncut parent" for each in parents),
                processes + describe(device),
            )
            show_data(setup)
            store = Store(setup.run)
            if job.init != SCRATCH:
                fetch(setup, setup.parent_job(job.architecture), settings.weights)
            for each in [*parents, job]:
                outcome = store.get(each) if store.weights(each).exists() else None
                outcome = outcome or _train(*from_first((setup, each)), device)
                assert outcome is not None
                if outcome.failure:
                    break
            from_first(None)
            assert outcome is not None
            if outcome.failure:
                raise UserError(f"{outcome.failure}; try a lower recipe.learning_rate")
            _finish(setup, config, job, outcome)


def _prepare(settings: TrainSettings, source: Source) -> tuple[Setup[TrainSettings], Job]:
    batch_size, processes = settings.recipe.batch_size, world_size()
    if batch_size % processes or batch_size < 2 * processes:
        raise UserError(
            f"recipe.batch_size={batch_size} is shared out between {processes} processes; make it "
            "a multiple of that, with two or more images for each"
        )
    if source.stored and settings.data.size == "auto":
        settings = replace(settings, data=replace(settings.data, size=source.stored.size))
    setup = set_up(settings, f"train-{source.name}", with_budget=False)
    if source.stored and source.stored.parent and not setup.task.pretrained:
        setup.notes.append(
            "the network came from ImageNet weights, but only init=pretrained starts from them"
        )
    architecture = source.realize(setup.task, settings.budget)
    is_timms = isinstance(architecture, TimmModel)
    if is_timms and settings.recipe.auxiliary:
        setup.notes.append("a timm model is trained without auxiliary classifiers")
    make_job = setup.direct_job if is_timms and setup.task.pretrained else setup.final_job
    return setup, replace(make_job(architecture, setup.images, keep_weights=True), test=True)


def _train(setup: Setup[TrainSettings], job: Job, device: torch.device) -> Outcome | None:
    seconds = 60 * setup.settings.checkpoint_minutes
    trainer = Trainer(setup.dataset, device, Store(setup.run), seconds)
    label = "Training" if job.test else "Fine-tuning the parent"
    style = label + ": {percentage:3.0f}% {bar} {elapsed}, {remaining} to go"
    with tqdm(total=1, bar_format=style, disable=rank() > 0, leave=False, mininterval=1) as bar:
        try:
            return trainer.run(job, lambda share: bar.update(share - bar.n))
        except (torch.OutOfMemoryError, MemoryError):
            raise UserError("out of memory; try a smaller recipe.batch_size or data.size") from None


def _finish(setup: Setup[TrainSettings], config: Config, job: Job, outcome: Outcome) -> None:
    latencies = Latencies(setup.run)
    latencies.measure([job.architecture])
    facts = export(setup, "best", job, latencies)
    entrant = Entrant(0, "trained", job.architecture, "", [(job, outcome)])
    length = {"images": job.images} if job.init == IMAGENET else lengths(config["recipe"])
    results = {
        "format": FORMAT,
        "command": "train",
        "metric": setup.settings.metric,
        "data": setup.data_summary(),
        "training": length | {"seconds": outcome.seconds, "curve": outcome.curve},
        "test_top5": outcome.test_top5,
        "per_class": (per_class := scores(entrant, setup.dataset)["per_class"]),
        "exports": {"best": facts},
    }
    write_json(setup.run / RESULTS, results)
    complete(setup, "best")

    top5 = "" if outcome.test_top5 is None else f" (top-5 {outcome.test_top5:.1%})"
    print(
        f"After {training_length(results)}, {metric_name(results)} is {outcome.val_accuracy:.1%} "
        f"on validation and {outcome.test_accuracy:.1%}{top5} on the test split. "
        "One FLOP is one multiply-add."
    )
    if job.balanced:
        print("\n".join(by_class(results, {"accuracy": per_class})))
    print(f"Exported to {Path(setup.run, 'export', 'best')}", flush=True)
    summary = {key: facts[key] for key in ("val_accuracy", "flops", "params", "latency_ms")}
    del config["command_line"]
    log_training(setup.settings.wandb, setup.run, config, outcome.curve, job.images, summary)
