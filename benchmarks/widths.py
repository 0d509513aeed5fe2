"""Learned widths against their controls: whole `nas.train` commands on one thread, on three seeds.

    python benchmarks/widths.py CASE[,CASE ...] DATA_OPTION ...

A case's first entrant is compared with its second. Finished trainings are kept in runs/widths, so
a stopped benchmark goes on, and two that are started at once share the work.
"""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from filelock import FileLock, Timeout

from nas.results.statistics import difference
from search_spaces.budget import format_amount

RUNS, SEEDS = Path("runs/widths"), (1, 2, 3)
MOBILE = "arch=mobilenetv3_large init=pretrained data.size=128"
LEARNED = f"{MOBILE} budget.flops=32M"
V3 = "arch=inception_v3 init=pretrained budget.flops=45M"
SCRATCH = "arch=inception_mobile budget.flops=5M augment=light"
LIBRARY_METHODS = "magnitude", "magnitude-even", "taylor", "taylor-even", "lamp", "bn_scale", "fpgm"

Result = dict[str, Any]


def main() -> None:
    cases, *data = sys.argv[1:]
    for case in cases.split(","):
        rows = dict(_entrants(case, data))
        for name, results in rows.items():
            accuracies = " ".join(f"{mean(_hits(result)):.1%}" for result in results)
            print(
                f"{name}: {mean(mean(_hits(result)) for result in results):.1%} ({accuracies})",
                f"{format_amount(max(result['flops'] for result in results))} FLOPs",
                f"{max(result.get('latency_ms', 0) for result in results):.3f} ms",
                f"{mean(result['seconds'] for result in results):.0f} s",
                sep="; ",
            )
        if len(rows) == 2:
            gap = difference(*(list(map(_hits, results)) for results in rows.values()))
            print(f"{case}: {gap.verdict}, {gap.value:+.1%} [{gap.low:+.1%}, {gap.high:+.1%}]")


def _entrants(case: str, data: Sequence[str]) -> Iterator[tuple[str, list[Result]]]:
    def ours(options: str, export: str = "best") -> list[Result]:
        return _on_seeds([*options.split(), *data], SEEDS, export)

    if case == "even":
        yield "learned", ours(LEARNED)
        yield "even", ours(f"{LEARNED} widths=even")
    elif case == "augment":
        yield "photo", ours(LEARNED)
        yield "none", ours(f"{LEARNED} augment=none")
    elif case == "library":
        yield "learned", (learned := ours(LEARNED))
        seconds = round(mean(result["seconds"] for result in learned))

        def library(method: str, seconds: int, seeds: Sequence[int]) -> list[Result]:
            return _on_seeds([method, str(seconds), *LEARNED.split(), *data], seeds, None)

        def best_of(methods: Sequence[str]) -> str:
            return max(methods, key=lambda m: library(m, seconds // 3, [0])[0]["val_accuracy"])

        best = best_of(LIBRARY_METHODS)
        for variant in ("once", "slow"):
            best = best_of([best, f"{best}-{variant}"])
        yield f"torch-pruning, {best}", library(best, seconds, SEEDS)
    elif case == "v3":
        yield "v3", ours(f"{V3} recipe.epochs=24")
    elif case == "latency":
        whole = ours(MOBILE)
        limit = min(result["latency_ms"] for result in whole) / 2
        yield f"within {limit:.3f} ms", ours(f"{MOBILE} budget.latency_ms={limit:.3f}")
        yield "as published", whole
    elif case == "exit":
        yield "left on the way", ours(f"{MOBILE} budget.flops=16M budget.also=[32M]", "32M")
        yield "trained for it", ours(LEARNED)
    elif case in ("scratch2", "scratch10"):
        options = f"{SCRATCH} recipe.epochs={case.removeprefix('scratch')}"
        yield "learned", ours(f"{options} widths=learned")
        yield "one width", ours(options)
    else:
        sys.exit("the cases are even, augment, library, v3, latency, exit, scratch2 and scratch10")


def _on_seeds(options: list[str], seeds: Sequence[int], export: str | None) -> list[Result]:
    """The results of that export of ours, or without one of the library."""
    commands = [[*options, "metric=accuracy", f"seed={seed}"] for seed in seeds]
    files = [RUNS / f"{hashlib.sha256(str(c).encode()).hexdigest()[:12]}.json" for c in commands]
    for patience in (0, -1):  # first what nobody else is working on
        for command, file in zip(commands, files, strict=True):
            try:
                with FileLock(file.with_suffix(".lock"), timeout=patience):
                    if not file.exists():
                        file.write_text(json.dumps(_train(command, file.with_suffix(""), export)))
            except Timeout:
                continue
    return [json.loads(file.read_bytes()) for file in files]


def _train(options: list[str], run: Path, export: str | None) -> Result:
    command = ["-m", "nas.train", *options, f"run={run}"]
    if export is None:
        command = [str(Path(__file__).with_name("pruning.py")), str(run), *options]
    start, environment = _cpu_seconds(), os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, *command], env=environment, check=True, stdout=sys.stderr)
    about = {"options": options, "seconds": _cpu_seconds() - start}
    if export is None:
        return about | json.loads(run.read_bytes())
    facts = json.loads((run / "results.json").read_bytes())["exports"][export]
    outcomes = (json.loads(file.read_bytes())["outcome"] for file in run.glob("trainings/*.json"))
    own = (o for o in outcomes if not o["narrowed"] or o["narrowed"][0] == facts["fingerprint"])
    return about | facts | {"test_hits": next(own)["test_hits"]}


def _cpu_seconds() -> float:
    """Of the commands so far. On one thread, it is the time that they take on a free core."""
    return os.times().children_user + os.times().children_system


def _hits(result: Result) -> list[bool]:
    return [hit == "1" for hit in result["test_hits"]]


if __name__ == "__main__":
    main()
