"""Pictures a second of `nas.predict`, against the way of timm's `inference.py`.

    python benchmarks/predicting.py EXPORT FOLDER [--rounds 2] [--batch-sizes 256 32]

timm: its data set and loader with two workers, and the eager model, loaded from the same export.
      256 is that script's batch size. Nothing is written.
ours: the whole command, from the options to the CSV file.

Both take turns in one process, so neither's imports count, and the best round stands. CPU time
includes the workers'. On a busy machine go by that, with OMP_NUM_THREADS=1: torch's threads spin
while they wait for each other.
"""

import argparse
import contextlib
import io
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial

import timm
import torch
from timm.data import create_dataset, create_loader, resolve_data_config

import nas.timm  # noqa: F401 (lets timm build the export)
from nas import predict


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark nas.predict.")
    parser.add_argument("export")
    parser.add_argument("folder")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[256, 32])
    arguments = parser.parse_args()
    where = arguments.export, arguments.folder
    ways = {"ours": partial(_ours, *where)}
    ways |= {f"timm, batches of {n}": partial(_timms, *where, n) for n in arguments.batch_sizes}
    count = len(create_dataset("", arguments.folder, search_split=False))
    rounds = [{name: _seconds(way) for name, way in ways.items()} for _ in range(arguments.rounds)]
    best = {name: [min(own[name][clock] for own in rounds) for clock in (0, 1)] for name in ways}
    for name, (wall, cpu) in best.items():
        print(
            f"{name:22} {count / wall:6,.0f} pictures a second ({wall / best['ours'][0]:.2f}x our "
            f"time), {1000 * cpu / count:.2f} ms of CPU each ({cpu / best['ours'][1]:.2f}x)"
        )


def _ours(export: str, folder: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        predict.main(f"model={export}", f"data.path={folder}", f"out={scratch}/out.csv")


@torch.inference_mode()
def _timms(export: str, folder: str, batch_size: int) -> None:
    model = timm.create_model(f"local-dir:{export}", pretrained=True).eval()
    config = resolve_data_config(model=model)
    mode = "L" if config["input_size"][0] == 1 else "RGB"
    loader = create_loader(
        create_dataset("", folder, search_split=False, input_img_mode=mode),
        batch_size=batch_size,
        num_workers=2,
        persistent_workers=False,  # so that their CPU time is counted when they end
        device=torch.device("cpu"),
        **config,
    )
    for images, _ in loader:
        model(images).softmax(-1).topk(1)


def _seconds(call: Callable[[], None]) -> tuple[float, float]:
    """On the wall, and of CPU."""
    start = time.perf_counter(), sum(os.times()[:4])
    call()
    return time.perf_counter() - start[0], sum(os.times()[:4]) - start[1]


if __name__ == "__main__":
    main()
