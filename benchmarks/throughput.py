"""Images per second of a trial, set-up included, beside the loops that people write by hand.

    python benchmarks/throughput.py [--device cuda] [--sizes 32 64 299]

plain:  fp32, NCHW, SGD.
tuned:  channels-last, autocast to the precision we use, fused SGD.
Both have one module for each layer, as in timm, and our batched augmentation of resident data.
They run as one process with all threads (x1), and as many processes as we use.
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import torch
from peer import train_by_hand

from nas.config.compose import read_settings
from nas.config.settings import SearchSettings
from nas.data.augmentation import Augmentation
from nas.data.batches import Split
from nas.data.dataset import Dataset
from nas.data.sources import load_dataset
from nas.machine import cpu_cores
from nas.starts import Limits, Scratch
from nas.study.candidates import Candidates
from nas.training.devices import worker_devices
from nas.training.job import Job
from nas.training.store import Store
from nas.training.trainer import Trainer
from nas.workers.process import dedicate_process
from search_spaces import Architecture, Budget, Space, Task, cost, reference
from search_spaces.assembly import fit_knobs, knobs_of
from search_spaces.budget import format_amount

# For each image size: the budget, the batch, and the images of a trial on a CPU and on a GPU.
CASES = {
    32: (10_000_000, 128, 5120, 125_000),
    64: (40_000_000, 128, 1920, 125_000),
    299: (2_000_000_000, 32, 96, 5_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark the throughput of a trial.")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--sizes", type=int, nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--seed", type=int, default=1, help="of the random networks")
    parser.add_argument("--skip-plain", action="store_true", help="leave out the slowest peer")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device")
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as cache:
            _benchmark(noise(size, Path(cache)), arguments)


def _benchmark(dataset: Dataset, arguments: argparse.Namespace) -> None:
    task, device = dataset.task, arguments.device
    flops, batch_size, *lengths = CASES[task.size]
    workers = len(worker_devices("cuda:0" if device == "cuda" else device, task.size, batch_size))
    fast, sgd = (
        settings_for("inception_v3", f"recipe={name}", f"recipe.batch_size={batch_size}").recipe
        for name in ("fast", "sgd")
    )
    peers = ["tuned"] if arguments.skip_plain else ["plain", "tuned"]
    columns = list(dict.fromkeys([(loop, n) for loop in peers for n in (1, workers)]))
    columns.append(("ours", workers))
    print(f"\n{f'{task.size} px, images/s':34}", *(f"{loop} x{n:<3}" for loop, n in columns))

    ratios = []
    context = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(workers, context, _start, (False,)) as theirs,
        ProcessPoolExecutor(workers, context, _start, (True,)) as ours,
    ):
        for pool in (theirs, ours):  # start every process before any clock does
            list(pool.map(time.sleep, [3] * workers))
        for name, architecture in _networks(task, Budget(flops), arguments.seed):
            augmentation = Augmentation(flip=True, shift=0.0625)
            job = Job(architecture, "", augmentation, fast, lengths[device == "cuda"], seed=0)
            speeds: dict[tuple[str, int], list[float]] = {column: [] for column in columns}
            # What a process loads once, such as kernels, is paid for by two untimed steps.
            untimed = [] if ratios else columns
            for turn, (loop, count) in enumerate(untimed + columns * arguments.repeats):
                own = job if loop == "ours" else replace(job, recipe=sgd)
                own = replace(own, images=2 * batch_size) if turn < len(untimed) else own
                trial = (loop, own, dataset, device, max(1, cpu_cores() // count))
                pool = ours if loop == "ours" else theirs
                spans = [f.result() for f in [pool.submit(_trial, *trial) for _ in range(count)]]
                seconds = max(end for _, end in spans) - min(start for start, _ in spans)
                if turn >= len(untimed):
                    speeds[loop, count].append(count * job.images / seconds)
            speed = {column: median(values) for column, values in speeds.items()}
            ratios.append([speed[columns[-1]] / speed["tuned", n] for n in (1, workers)])
            print(
                f"{name:26}{format_amount(cost(architecture).flops):>7}",
                *(f"{value:10.1f}" for value in speed.values()),
                f"  {ratios[-1][0]:.2f} of tuned x1, {ratios[-1][1]:.2f} of tuned x{workers}",
                flush=True,
            )
    means = map(geometric_mean, zip(*ratios, strict=True))
    print("geometric means:", ", ".join(f"{mean:.2f}" for mean in means))


def settings_for(family: str, *options: str) -> SearchSettings:
    return read_settings(SearchSettings, [f"space={family}", *options])


def noise(size: int, cache: Path) -> Dataset:
    pixels = np.random.default_rng(0).integers(256, size=(730, size, size, 3), dtype=np.uint8)
    np.savez(cache / "noise.npz", images=pixels, labels=np.arange(len(pixels)) % 10)
    options = f"data.path={cache / 'noise.npz'}", f"data.cache={cache}"
    return load_dataset(settings_for("inception_v3", *options).data, size)[0]


def _networks(task: Task, budget: Budget, seed: int) -> Iterator[tuple[str, Architecture]]:
    generator = random.Random(seed)
    for family, residual in (("inception_v3", False), ("inception_v4", True)):
        options = [f"space.stage_{stage}.residual={residual}" for stage in "abc"]
        space = Space.from_dict(settings_for(family, *options).space)
        if task.size == space.family.size:
            yield family, reference(family, **asdict(task))
        elif fitted := fit_knobs(knobs_of(space.family, task.size), task, budget):
            yield family, fitted
        candidates = Candidates(space, Scratch(task), Limits(budget.flops))
        for _ in range(1 if task.size == space.family.size else 2):
            if (point := candidates.draw(generator)) and (design := candidates.realize(point)):
                yield f"random {family[-2:]}{', residual' * residual}", design.architecture


def _start(ours: bool) -> None:
    if ours:
        dedicate_process()
    # The first optimizer imports half a second of modules, which no loop should pay for.
    torch.optim.SGD([torch.zeros(1)]).step()


def _trial(loop: str, job: Job, dataset: Dataset, name: str, threads: int) -> tuple[float, float]:
    torch.set_num_threads(threads)
    device = torch.device(name)
    trainer = Trainer(dataset, device, Store(dataset.folder), checkpoint_seconds=0)
    train = Split(dataset.split("train"), dataset.preprocessing, device)
    start = time.time()
    if loop == "ours":
        training = trainer.begin(job)
        while not training.is_done:
            training.advance()
    else:
        train_by_hand(job, train, device, tuned=loop == "tuned")
    torch.get_device_module(device).synchronize()
    return start, time.time()


if __name__ == "__main__":
    main()
