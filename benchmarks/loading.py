"""Our batches beside torchvision's ImageFolder with a DataLoader, on the same cores and files.

    python benchmarks/loading.py DIR [--sizes 32 128] [--only batches|starts|copies]

DIR has `train` and `test` folders of class folders. For each size, its images are first saved as
JPEGs of exactly that size, which is the peer's best case: it never has to shrink a photograph.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from nas.config.compose import read_settings
from nas.config.settings import SearchSettings
from nas.data.augmentation import Augmentation
from nas.data.batches import Feed, Split
from nas.data.copies import find_near_copies
from nas.data.dataset import Dataset
from nas.data.sources import load_dataset
from nas.machine import cpu_cores
from nas.workers.process import dedicate_process

BATCH, FILES, SECONDS = 128, 6000, 2
PRESETS = {
    "none": Augmentation(),
    "light": Augmentation(flip=True, shift=0.0625),
    "strong": Augmentation(flip=True, crop=0.35),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark reading and batching images.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", type=int, nargs="*", default=[32, 128])
    parser.add_argument("--only", choices=["batches", "starts", "copies"])
    arguments = parser.parse_args()
    if arguments.only in (None, "copies"):
        for count in (50_000, 500_000):
            _near_copies(count)
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for size in arguments.sizes if arguments.only in (None, "batches") else []:
            folder = _copy(arguments.folder, scratch / f"{size}px", size)
            dataset = _load(folder, scratch, f"data.size={size}")
            with ProcessPoolExecutor(cpu_cores(), context) as pool:
                for preset, augmentation in PRESETS.items():
                    theirs = _theirs(folder, size, augmentation)
                    ours, streamed = (
                        sum(
                            speed
                            for speed, _ in pool.map(
                                _ours, [(dataset, augmentation, s)] * cpu_cores()
                            )
                        )
                        for s in (False, True)
                    )
                    print(
                        f"{size:>4} px, {preset:6}: DataLoader {theirs:>7,.0f} images/s, ours "
                        f"{ours:>9,.0f} ({ours / theirs:.1f}x), streamed {streamed / theirs:.1f}x",
                        flush=True,
                    )
        if arguments.only in (None, "starts"):
            for folder in (_copy(arguments.folder, scratch / "tenth", None), arguments.folder):
                _scaling(folder, scratch)


def _copy(source: Path, target: Path, size: int | None) -> Path:
    paths = sorted(source.glob("*/*/*"))
    for path in paths[:: len(paths) // FILES if size else 10]:
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if size:
            Image.open(path).resize((size, size)).save(copy.with_suffix(".jpg"), quality=90)
        else:
            copy.write_bytes(path.read_bytes())
    return target


def _options(folder: Path, scratch: Path) -> list[str]:
    return ["space=inception_v3", f"data.path={folder}", f"data.cache={scratch / 'cache'}"]


def _load(folder: Path, scratch: Path, *options: str) -> Dataset:
    settings = read_settings(SearchSettings, [*_options(folder, scratch), *options])
    return load_dataset(settings.data, 128)[0]


def _theirs(folder: Path, size: int, augmentation: Augmentation) -> float:
    steps = [transforms.RandomHorizontalFlip()] * augmentation.flip
    if augmentation.shift:
        steps.append(
            transforms.RandomCrop(size, round(augmentation.shift * size), padding_mode="edge")
        )
    if augmentation.crop < 1:
        steps.append(transforms.RandomResizedCrop(size, (augmentation.crop, 1)))
    steps += [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3, inplace=True)]
    images = ImageFolder(folder / "train", transforms.Compose(steps))
    loader = DataLoader(
        images, BATCH, shuffle=True, num_workers=cpu_cores(), persistent_workers=True
    )
    list(islice(loader, 4))
    start = time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - start)


def _ours(task: tuple[Dataset, Augmentation, bool]) -> tuple[float, int]:
    """One worker's images per second, and its private memory."""
    dataset, augmentation, streams = task
    dedicate_process()
    torch.set_num_threads(1)
    split = Split(
        dataset.split("train"), dataset.preprocessing, torch.device("cpu"), streams=streams
    )
    feed, step, start = Feed(split, augmentation, BATCH, seed=0), 0, time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        feed.load(step)
        feed.batch(torch.tensor([step]))
        step += 1
    memory = psutil.Process().memory_info()
    return step * BATCH / (time.perf_counter() - start), memory.rss - memory.shared


def _scaling(folder: Path, scratch: Path) -> None:
    """Each start is a new interpreter, timed until its data set is ready."""
    code = (
        "import sys; from nas.config.compose import read_settings as read;"
        "from nas.config.settings import SearchSettings as S;"
        "from nas.data.sources import load_dataset; load_dataset(read(S, sys.argv[1:]).data, 128)"
    )
    times = []
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code, *_options(folder, scratch)], check=True)
        times.append(time.perf_counter() - start)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        _, private = pool.submit(_ours, (_load(folder, scratch), PRESETS["light"], False)).result()
    print(
        f"{len(list(folder.glob('*/*/*'))):>7,} files: first start {times[0]:.1f} s, second "
        f"{times[1]:.1f} s; a worker's private memory is {private / 1e6:.0f} MB"
    )


def _near_copies(count: int) -> None:
    """Made-up clips of five noisy frames, at 32 px."""
    generator, frames = np.random.default_rng(0), 5
    blots = generator.integers(20, 230, (count // frames, 8, 8, 3), np.uint8)
    pixels = blots.repeat(4, axis=1).repeat(4, axis=2).repeat(frames, axis=0)
    for some in np.array_split(pixels, count // 1000):
        some += generator.integers(10, size=some.shape, dtype=np.uint8)
    rows = np.arange(count)
    start = time.perf_counter()
    firsts = find_near_copies(pixels, rows, rows // frames % 2).firsts
    seconds = time.perf_counter() - start
    tracemalloc.start()  # for a second go, since it slows Python down
    find_near_copies(pixels, rows, rows // frames % 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(
        f"{count:>7,} images: near-copies in {seconds:.1f} s and {peak / 1e6:.0f} MB; "
        f"{np.mean(firsts == rows - rows % frames):.2%} are with their clip"
    )


if __name__ == "__main__":
    main()
