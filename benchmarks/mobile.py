"""Images per second on one core for networks of depthwise modules, beside hand-written loops.

    python benchmarks/mobile.py [--compile]

The loops are channels-last with fused SGD, in fp32 and in bf16. Each has a process of its own, all
take turns, and a rate is that of the median step. `--compile` adds `torch.compile` to one row.
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median

import torch
from peer import steps_by_hand
from throughput import CASES, noise, settings_for

from nas.data.augmentation import Augmentation
from nas.data.batches import Split
from nas.data.dataset import Dataset
from nas.training.job import Job
from nas.training.store import Store
from nas.training.trainer import Trainer
from nas.workers.process import dedicate_process
from search_spaces import Architecture, Budget, Space, Task, cost, reference
from search_spaces.budget import format_amount

PUBLISHED = ("mobilenetv3_large", 80), ("mobilenetv3_large", 160), ("efficientnet_b0", 128)
WARM_UP, ROUNDS, SECONDS_A_ROUND = 3, 3, 0.7
_take_step: Callable[[], object]


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark the training of mobile networks.")
    parser.add_argument("--seed", type=int, default=1, help="of the random networks")
    parser.add_argument("--compile", action="store_true", help="takes minutes")
    arguments = parser.parse_args()
    ratios = []
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = {
            loop: stack.enter_context(ProcessPoolExecutor(1, context, _start, (loop,)))
            for loop in ("fp32", "bf16", "ours", "compiled")
        }
        for name, tree, recipe in _networks(arguments.seed):
            is_compiled = arguments.compile and not ratios
            loops = [loop for loop in pools if loop != "compiled" or is_compiled]
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            job = Job(tree, "", Augmentation(True, 0.0625), recipe, 10**6, seed=0)
            given = job, noise(tree.size, folder)
            set_up = {loop: pools[loop].submit(_set_up, loop, *given).result() for loop in loops}
            times: dict[str, list[float]] = {loop: [] for loop in loops}
            for loop in loops * ROUNDS:
                times[loop] += pools[loop].submit(_round).result()
            rates = {loop: recipe.batch_size / median(times[loop]) for loop in loops}
            ratios.append(rates["ours"] / max(rates["fp32"], rates["bf16"]))
            print(
                f"{name:18} {tree.size:4} px {format_amount(cost(tree).flops):>6}",
                *(f"{loop} {rate:6.0f}/s ({set_up[loop]:.1f} s)" for loop, rate in rates.items()),
                f"ratio {ratios[-1]:.2f}",
                flush=True,
            )
    print(f"geometric mean: {geometric_mean(ratios):.2f}; in brackets, the time to warm up")


def _networks(seed: int) -> Iterator[tuple[str, Architecture, object]]:
    """Each with the recipe that it gets by default."""
    settings = settings_for("inception_mobile")
    finetune = settings_for("inception_mobile", "recipe=finetune").recipe
    for name, size in PUBLISHED:
        yield name, reference(name, size=size, classes=10, pretrained=True), finetune
    space, generator = Space.from_dict(settings.space), random.Random(seed)
    for size in (32, 32, 64, 64):
        tree = None
        while tree is None:
            tree = space.fit(space.draw(generator), Task(size, 3, 10), Budget(CASES[size][0]))
        yield "random mobile", tree, settings.recipe


def _start(loop: str) -> None:
    if loop == "ours":
        dedicate_process()
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)]).step()  # its imports stay off the clock


def _set_up(loop: str, job: Job, dataset: Dataset) -> float:
    global _take_step
    start, cpu = time.perf_counter(), torch.device("cpu")
    if loop == "ours":
        _take_step = Trainer(dataset, cpu, Store(dataset.folder), 0).begin(job).advance
    else:
        sgd = settings_for("inception_mobile", "recipe=sgd").recipe
        job = replace(job, recipe=replace(sgd, batch_size=job.recipe.batch_size))
        train = Split(dataset.split("train"), dataset.preprocessing, cpu)
        dtype = torch.float32 if loop == "fp32" else torch.bfloat16
        _take_step = steps_by_hand(job, train, dtype, compiled=loop == "compiled").__next__
    for _ in range(WARM_UP):
        _take_step()
    return time.perf_counter() - start


def _round() -> list[float]:
    times: list[float] = []
    while sum(times) < SECONDS_A_ROUND:
        start = time.perf_counter()
        _take_step()
        times.append(time.perf_counter() - start)
    return times


if __name__ == "__main__":
    main()
