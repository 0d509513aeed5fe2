"""Writing a search's results: `progress.json` while it runs, and `results.json` at its end."""

import json
import platform
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from optuna import Study

from nas.data.dataset import Dataset
from nas.files import write_json
from nas.results.reading import FORMAT, Results, completed, read_results
from nas.results.record import TrialRecord, pareto_front, trial_records
from nas.results.run_folder import EARLIER, PROGRESS, RESULTS
from nas.results.verdicts import Entrant, judge
from search_spaces.families.own import short_name

_LIBRARIES = ("inception-nas", "torch", "optuna", "timm", "onnxruntime")
_SHORTEST_PAUSE = 3
_PAUSE_PER_WRITE = 100  # keeps the snapshots of a large search to a hundredth of its time


class Recorder:
    def __init__(
        self, run: Path, config: dict[str, Any], dataset: Dataset, notes: list[str]
    ) -> None:
        self._run, self._config, self._dataset = run, config, dataset
        self.hardware = ""
        before = None
        if (run / PROGRESS).exists() or (run / RESULTS).exists():
            before = read_results(run)["run"]["seconds"]
        self._start, self._due = time.monotonic() - (before or 0), 0.0
        self._fixed = {"data": dataset.summary() | {"notes": notes}, "versions": _versions()}

    def update(self, study: Study, *, now: bool = False) -> None:
        if (start := time.monotonic()) >= self._due or now:
            write_json(self._run / PROGRESS, self._results(trial_records(study), [], {}))
            self._due = start + max(_SHORTEST_PAUSE, _PAUSE_PER_WRITE * (time.monotonic() - start))

    def finish(
        self,
        trials: Sequence[TrialRecord],
        entrants: Sequence[Entrant],
        exports: Mapping[str, object],
        latencies: Mapping[str, float],
    ) -> Results:
        from nas.results.views import write_views  # slow to import, and a search should start soon

        trials = [replace(trial, latency_ms=latencies.get(trial.fingerprint)) for trial in trials]
        results = self._results(trials, entrants, latencies)
        results.update(finished=True, exports=exports)
        write_views(self._run, completed(results, self._run))
        write_json(self._run / RESULTS, results)  # last, because it says that all else is there
        (self._run / PROGRESS).unlink(missing_ok=True)
        return results

    def _results(
        self,
        trials: Sequence[TrialRecord],
        entrants: Sequence[Entrant],
        latencies: Mapping[str, float],
    ) -> Results:
        config = self._config
        return {
            "format": FORMAT,
            "finished": False,
            "space": short_name(config["space"]["family"]),
            "metric": config["metric"],
            "budget": config["budget"],
            "data": self._fixed["data"],
            "training": {"images": config["recipe"]["images"]},
            "run": {
                "id": config["id"],
                "name": self._run.resolve().name,
                "command": config["command_line"],
                "seconds": round(time.monotonic() - self._start, 1),
                "hardware": self.hardware,
                "versions": self._fixed["versions"],
            },
            "trials": [vars(trial) for trial in trials],
            "front": [trial.number for trial in pareto_front(trials)],
            **judge(entrants, self._dataset, latencies),
            "exports": {},
            "earlier": self._earlier(),
        }

    def _earlier(self) -> list[dict[str, Any]]:
        kept = [
            {
                "folder": f"{EARLIER}/{path.parent.name}",
                "trials": len((results := json.loads(path.read_bytes()))["trials"]),
                "verdicts": results["verdicts"],
            }
            for path in (self._run / EARLIER).glob(f"[!.]*/{RESULTS}")
        ]
        return sorted(kept, key=lambda entry: entry["trials"])


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        try:
            versions[name] = version(name)
        except PackageNotFoundError:  # run from a checkout, or a build under another name
            continue
    return versions
