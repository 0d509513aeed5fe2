"""What a user would write without us: a PyTorch loop with SGD, inside a plain Optuna study."""

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import optuna
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState
from torch import nn
from torch.nn import functional

import nas
from nas.data.batches import Feed, Split
from nas.study.plan import Plan
from nas.training.devices import training_dtype
from nas.training.job import Design, Job
from search_spaces import Budget, cost
from search_spaces.ranges import Choice, Range, Value


def train_by_hand(job: Job, train: Split, device: torch.device, *, tuned: bool = True) -> nn.Module:
    """Tuned is channels-last, mixed precision and fused SGD. Both get our batched augmentation."""
    dtype = training_dtype(device) if tuned else torch.float32
    *_, model = steps_by_hand(job, train, dtype, tuned=tuned)
    return model


def steps_by_hand(
    job: Job, train: Split, dtype: torch.dtype, *, tuned: bool = True, compiled: bool = False
) -> Iterator[nn.Module]:
    """Yields the model after each step."""
    layout = torch.channels_last if tuned else torch.contiguous_format
    recipe, steps, device = job.recipe, job.steps, train.labels.device
    model = nas.build(job.architecture).to(device, memory_format=layout)
    forward = torch.compile(model) if compiled else model
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == 4]},
        {"params": [p for p in model.parameters() if p.ndim != 4], "weight_decay": 0},
    ]
    optimizer = torch.optim.SGD(
        groups,
        recipe.learning_rate,
        recipe.momentum,
        weight_decay=recipe.weight_decay,
        nesterov=True,
        fused=tuned or None,
    )

    def rise_and_fall(step: int) -> float:
        done = (step + 0.5) / steps
        return min(done / recipe.warmup, (1 - done) / (1 - recipe.warmup))

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rise_and_fall)
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    feed = Feed(train, job.augmentation, recipe.batch_size, job.seed)
    for step, position in enumerate(torch.arange(steps, device=device)):
        feed.load(step)
        images, labels = feed.batch(position[None])
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = forward(images.contiguous(memory_format=layout))
            loss = functional.cross_entropy(logits, labels, label_smoothing=recipe.label_smoothing)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        yield model


def plain_search(plan: Plan, journal: Path, begun: Sequence[FrozenTrial] = ()) -> list[FrozenTrial]:
    """A search with the plan's space, recipe, sampler, seed and minutes, after any `begun`."""
    _study(journal).add_trials(begun)
    workers = range(len(plan.setup.workplace.devices))
    with ProcessPoolExecutor(len(workers), multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(_work, plan, journal, worker) for worker in workers]:
            future.result()
    return finished_trials(journal)


def finished_trials(journal: Path) -> list[FrozenTrial]:
    return _study(journal).get_trials(states=[TrialState.COMPLETE])


def _study(journal: Path, sampler: optuna.samplers.BaseSampler | None = None) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna.create_study(
        storage=JournalStorage(JournalFileBackend(str(journal))),
        sampler=sampler,
        study_name="peer",
        directions=["maximize", "minimize"],
        load_if_exists=True,
    )


def _work(plan: Plan, journal: Path, worker: int) -> None:
    torch.set_num_threads(1)
    device, dataset = torch.device(plan.setup.workplace.devices[worker]), plan.setup.dataset
    train, val = (Split(dataset.split(n), dataset.preprocessing, device) for n in ("train", "val"))
    ranges = plan.candidates().ranges
    torch.optim.SGD([torch.zeros(1)]).step()  # its imports stay off the clock
    begun = finished_trials(journal)
    spent = max((trial.user_attrs["ended_at"] for trial in begun), default=0)
    start = time.monotonic() - spent

    def objective(trial: optuna.Trial) -> tuple[float, int]:
        point = {name: _suggest(trial, name, values) for name, values in ranges.items()}
        architecture = plan.space.fit(point, plan.setup.task, Budget(round(point["flops"])))
        if architecture is None:
            raise optuna.TrialPruned
        torch.manual_seed(plan.setup.search_seed)
        model = train_by_hand(plan.setup.job(Design(architecture)), train, device).eval()
        dtype = training_dtype(device)
        with torch.inference_mode(), torch.autocast(device.type, dtype, dtype != torch.float32):
            guesses = torch.cat([model(batch).argmax(1) for batch in val.in_order(256)])
        trial.set_user_attr("architecture", architecture.to_json())
        trial.set_user_attr("ended_at", time.monotonic() - start)
        return float((guesses == val.labels).float().mean()), cost(architecture).flops

    # TPE is Optuna's default; it is named only to be given a seed.
    kind = {"tpe": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}
    sampler = kind[plan.sampler](seed=plan.setup.search_seed + len(begun) + worker)
    _study(journal, sampler).optimize(objective, timeout=60 * plan.minutes - spent)


def _suggest(trial: optuna.Trial, name: str, values: Range) -> Value:
    if isinstance(values, Choice):
        return trial.suggest_categorical(name, values.values)
    suggest = trial.suggest_int if values.whole else trial.suggest_float
    return suggest(name, values.low, values.high, log=values.log)
