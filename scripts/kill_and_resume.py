"""Kill a search at random moments, resume it each time, and check that nothing is lost.

    python scripts/kill_and_resume.py [--kills 30] [--seed 0] [options of nas.search]

The moments are spread over start-up, the search, the comparison and the export. Every other kill
hits the command alone, whose workers must then end by themselves. With `init=pretrained`, the
trainings learn their widths.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from safetensors import safe_open

DEFAULTS = ["+space=inception_v3", "profile=smoke", "search.trials=24", "checkpoint_minutes=0.003"]
Trainings = dict[str, tuple[int, int]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments, options = parser.parse_known_args()
    generator = random.Random(arguments.seed)

    with tempfile.TemporaryDirectory() as scratch:
        whole, run = Path(scratch, "whole"), Path(scratch, "killed")
        finish(start(whole, options), "the search fails even when it is left alone")
        total, kept = len(stored(whole)), {}
        # How many trainings to wait for: none is start-up, and all of them is the export.
        moments = sorted(generator.randint(1, total) for _ in range(arguments.kills - 1))
        moments = [count if generator.random() > 0.15 else 0 for count in moments] + [total]
        for number, count in enumerate(moments, start=1):
            delay = generator.uniform(0, 0.5 if count else 6)
            search = start(run, options)
            kill(search, run, count, delay, with_workers=number % 2 == 0)
            kept = check_kept(run, kept)
            what = "too late" if search.returncode == 0 else checkpoints(run)
            print(f"kill {number}: {len(kept)} trainings stored, {what}", flush=True)
        finish(start(run, options), "the last resumption failed")
        check_kept(run, kept)
        results, expected = (json.loads((r / "results.json").read_bytes()) for r in (run, whole))
        check_finished(run, results, expected)
        same = essence(results) == essence(expected)
        assert same or "workers=1" not in options, "one worker, and yet other results"
        print(
            f"{arguments.kills} kills: none of {len(stored(run))} trainings was lost or repeated"
            + (", and the results equal those of an undisturbed search" * same)
        )


def start(run: Path, options: list[str]) -> psutil.Popen:
    command = [sys.executable, "-m", "nas.search", *DEFAULTS, *options, f"run={run}"]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def finish(search: psutil.Popen, complaint: str) -> None:
    _, errors = search.communicate()
    assert search.returncode == 0, f"{complaint}:\n{errors.decode()}"


def stored(run: Path) -> Trainings:
    """A training that was repeated would have a new file."""
    files = {path.name: path.stat() for path in run.glob("trainings/[!.]*.json")}
    return {name: (about.st_ino, about.st_mtime_ns) for name, about in files.items()}


def checkpoints(run: Path) -> str:
    stops = []
    for path in run.glob("trainings/[!.]*.checkpoint"):
        with safe_open(path, "numpy") as file:
            stops.append(json.loads(file.metadata()["facts"])["stops_made"])
    return ", ".join(f"a checkpoint after {count} narrowings" for count in stops) or "no checkpoint"


def kill(search: psutil.Popen, run: Path, count: int, delay: float, with_workers: bool) -> None:
    def has_come_far_enough() -> bool:
        started = any(path.stat().st_mtime > begun for path in run.glob("workers/*/lease"))
        trains = any(path.stat().st_mtime > begun for path in run.glob("trainings/*"))
        exports = started and (run / "latency.json").exists()
        return count == 0 or exports or (trains and len(stored(run)) >= count)

    begun = time.time()
    while search.poll() is None:
        with suppress(FileNotFoundError):
            if has_come_far_enough():
                break
        time.sleep(0.02)
    time.sleep(delay)
    assert search.poll() in (None, 0), search.stderr.read().decode()
    workers = []
    with suppress(psutil.NoSuchProcess):
        workers = search.children(recursive=True)
        for process in [search, *workers] if with_workers else [search]:
            process.kill()
    search.wait()
    deadline = time.monotonic() + 10
    while any(map(is_running, workers)):
        assert time.monotonic() < deadline, "a worker outlived its command"
        time.sleep(0.05)


def is_running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def check_kept(run: Path, before: Trainings) -> Trainings:
    now = stored(run)
    assert before.items() <= now.items(), "a finished training was lost or repeated"
    return now


def check_finished(run: Path, results: dict, expected: dict) -> None:
    import nas

    trials = results["trials"]
    assert [trial["number"] for trial in trials] == list(range(len(expected["trials"])))
    assert len({trial["fingerprint"] for trial in trials}) == len(trials)
    assert {trial["state"] for trial in trials} <= {"complete", "pruned"}
    assert len(results["verdicts"]) == len(expected["verdicts"])
    report = (run / "report.html").read_text("utf-8")
    assert report.rstrip().endswith("</html>")
    assert all(f'data-id="trial-{trial["number"]}"' in report for trial in trials)
    for name, facts in results["exports"].items():
        assert nas.load(run / "export" / name).architecture.fingerprint == facts["fingerprint"]
    assert (run / "export/best/model.onnx").exists()
    assert not [*run.rglob(".partial*"), *run.rglob("*.checkpoint"), *run.glob("progress.json")]


def essence(results: dict) -> list[object]:
    trials = [(t["fingerprint"], t["state"], t["val_accuracy"]) for t in results["trials"]]
    return [trials, results["verdicts"]]


if __name__ == "__main__":
    main()
