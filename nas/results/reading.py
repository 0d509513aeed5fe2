"""Reading a search's results from its folder alone, whichever release wrote them."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from nas.errors import UserError
from nas.results.record import TrialRecord
from nas.results.run_folder import PROGRESS, RESULTS

FORMAT = 1
COMPARISONS = "comparisons"
Results = dict[str, Any]


def run_path(option: str) -> Path:
    if option == "auto":
        raise UserError("name the search's folder: run=DIR")
    return Path(option).expanduser()


def read_results(run: Path, *, finished: bool = False) -> Results:
    """The latest results, with the config as `options`. `finished` skips a search under way."""
    for name in [RESULTS] if finished else [PROGRESS, RESULTS]:
        try:
            results = json.loads((run / name).read_bytes())
            if (found := results["format"]) != FORMAT:
                raise ValueError(f"it has format {found}; this release reads {FORMAT}")
            if command := results.get("command"):
                raise ValueError(f"it is from nas.{command}")
            return completed(results, run)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"cannot read {run / name} as a search's results: {error}") from None
    if (run / "study.log").exists() or (run / PROGRESS).exists():
        raise UserError(f"the search in {run} has not come that far; wait for it, or continue it")
    raise UserError(f"run={run} holds no search; name the folder that nas.search wrote")


def completed(results: Results, run: Path) -> Results:
    """With the run's config and later comparisons, and what the first release did not record."""
    config = run / "config.yaml"
    options = yaml.safe_load(config.read_bytes()) if config.exists() else {}
    trials = [trial["fingerprint"] for trial in results["trials"][:3]]
    identity = json.dumps([options.get("seed"), results["data"]["fingerprint"], trials])
    about: Results = {"command": "", "seconds": None, "hardware": "", "versions": {}}
    about["id"] = hashlib.sha256(identity.encode()).hexdigest()[:12]
    results = {
        "finished": True,
        "metric": "accuracy",
        "earlier": [],
        "cheapest": [],
        "run": about,
        **results,
    }
    results["run"]["name"] = run.resolve().name
    results["options"] = {name: value for name, value in options.items() if name != "command_line"}
    later = (json.loads(path.read_bytes()) for path in run.glob(f"{COMPARISONS}/[!.]*.json"))
    results["comparisons"] = sorted(later, key=lambda comparison: comparison["number"])
    results["data"].setdefault("notes", [])
    results["budget"].setdefault("latency_ms", None)
    results["trials"] = [
        asdict(TrialRecord(**trial)) if "curve" not in trial else trial
        for trial in results["trials"]
    ]
    for row in results["comparison"]:
        row |= {"curve": [], "per_class": [], "test_top5": [], "latency_ms": None} | row
        if row["entrant"] == "rescaled" and " with " not in row["note"]:
            row["note"] = f"{results['space']} with {row['note']}"
    return results
