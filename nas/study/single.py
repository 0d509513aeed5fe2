"""One network trained, tested and exported, in this process or across `torchrun`'s."""

import json
from dataclasses import replace

import torch
from tqdm import tqdm

from nas.config.architectures import Source
from nas.config.settings import TrainSettings
from nas.config.stored import Config
from nas.data.dataset import Dataset
from nas.errors import UserError
from nas.files import write_json
from nas.results.reading import FORMAT
from nas.results.run_folder import RESULTS
from nas.results.summary import summarize_training
from nas.results.verdicts import Entrant, Training, scores
from nas.starts.limits import Limits, with_exits
from nas.study.exporting import complete, export
from nas.study.session import is_settled, open_run, print_plan, show_data
from nas.study.setup import Setup, set_up
from nas.tracking.publish import check, log_training
from nas.training.choice import choose_device
from nas.training.devices import describe
from nas.training.job import Job, Outcome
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
        if is_settled(setup, architecture=job.design.key):
            print(summarize_training(json.loads((setup.run / RESULTS).read_bytes()), setup.run))
            from_first(None)
            return
        with open_run(setup, architecture=job.design.key) as config:
            processes = f"{world_size()} processes on " if world_size() > 1 else ""
            length = f"{job.images:,} images"
            print_plan(setup, _network(source, job), length, processes + describe(device))
            show_data(setup)
            setup.fetch(job, settings.weights)
            store, outcomes = Store(setup.run), {}
            for each in [job, *job.branches]:
                outcome = store.get(each) if store.weights(each).exists() else None
                order = setup.dataset, store, each, 60 * settings.checkpoint_minutes
                outcome = outcome or _train(*from_first(order), device)
                assert outcome is not None
                outcomes[each] = outcome
                if outcome.failure:
                    break
            from_first(None)
            if failure := next((o.failure for o in outcomes.values() if o.failure), None):
                raise UserError(f"{failure}; try a lower recipe.learning_rate")
            _finish(setup, config, outcomes)


def _network(source: Source, job: Job) -> str:
    flops, params = map(format_amount, cost(job.architecture))
    text = f"{source.name} with {flops} FLOPs and {params} parameters"
    if narrowing := job.narrowing:
        limits = Limits(narrowing.flops, narrowing.params, narrowing.latency_ms)
        text += f", narrowed to {limits} with {narrowing.widths} widths"
    return text


def _prepare(settings: TrainSettings, source: Source) -> tuple[Setup[TrainSettings], Job]:
    batch_size, processes = settings.recipe.batch_size, world_size()
    if batch_size % processes or batch_size < 2 * processes:
        raise UserError(
            f"recipe.batch_size={batch_size} is shared out between {processes} processes; make it "
            "a multiple of that, with two or more images for each"
        )
    if source.stored and settings.data.size == "auto":
        settings = replace(settings, data=replace(settings.data, size=source.stored.size))
    setup = set_up(settings, f"train-{source.name}", source.family, with_budget=False)
    if source.stored and source.stored.parent and not setup.task.pretrained:
        setup.notes.append(
            "the network came from ImageNet weights, but only init=pretrained starts from them"
        )
    budget = setup.settings.budget
    flops = None if budget.flops == "auto" else setup.budget.flops
    limits = Limits(flops, budget.params, budget.latency_ms, setup.latencies.of)
    design = with_exits(setup.start.design(source, limits), budget.also)
    if isinstance(design.architecture, TimmModel) and settings.recipe.auxiliary:
        setup.notes.append("a timm model is trained without auxiliary classifiers")
    return setup, setup.job(design, keep_weights=True, test=True)


def _train(
    dataset: Dataset, store: Store, job: Job, checkpoint_seconds: float, device: torch.device
) -> Outcome | None:
    trainer = Trainer(dataset, device, store, checkpoint_seconds)
    label = "Training" if (name := _export_name(job)) == "best" else f"Cooling down at {name}"
    style = label + ": {percentage:3.0f}% {bar} {elapsed}, {remaining} to go"
    with tqdm(total=1, bar_format=style, disable=rank() > 0, leave=False, mininterval=1) as bar:
        try:
            return trainer.run(job, lambda share: bar.update(share - bar.n))
        except (torch.OutOfMemoryError, MemoryError):
            raise UserError("out of memory; try a smaller recipe.batch_size or data.size") from None


def _export_name(job: Job) -> str:
    leave_at = job.narrowing and job.narrowing.leave_at
    return format_amount(leave_at) if leave_at else "best"


def _finish(setup: Setup[TrainSettings], config: Config, outcomes: dict[Job, Outcome]) -> None:
    store, latencies, limit = Store(setup.run), setup.latencies, setup.settings.budget.latency_ms
    networks = [store.trained_architecture(*training) for training in outcomes.items()]
    latencies.measure(networks)
    is_too_slow = limit and not latencies.confirm(networks[0], limit)
    exports = {_export_name(j): export(setup, _export_name(j), j, latencies) for j in outcomes}
    (job, outcome), facts = next(iter(outcomes.items())), exports["best"]
    entrant = Entrant(0, "trained", job.design, "", [Training(job, outcome, networks[0])])
    results = {
        "format": FORMAT,
        "command": "train",
        "metric": setup.settings.metric,
        "data": setup.data_summary(),
        "training": {"images": job.images, "seconds": outcome.seconds, "curve": outcome.curve},
        "test_top5": outcome.test_top5,
        "per_class": scores(entrant, setup.dataset)["per_class"],
        "exports": exports,
    }
    write_json(setup.run / RESULTS, results)
    for name in exports:
        complete(setup, name)
    print(summarize_training(results, setup.run), flush=True)
    summary = {key: facts[key] for key in ("val_accuracy", "flops", "params", "latency_ms")}
    del config["command_line"]
    log_training(setup.settings.wandb, setup.run, config, outcome.curve, job.images, summary)
    if is_too_slow:
        raise UserError(
            f"the exported network takes {facts['latency_ms']:.3g} ms, which is over "
            f"budget.latency_ms={limit:g}; if this machine was busy, delete "
            f"{setup.run / 'latency.json'} and repeat the command to time it again"
        )
