"""Reading a run's results from its folder alone."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nas.errors import UserError
from nas.run.config import PRIVATE, raw_config
from nas.run.folder import COMPARISONS, EARLIER, JOURNAL, PROGRESS, RESULTS
from nas.run.migration import upgraded_results
from nas.run.records import FORMAT, EarlierResults, LaterComparison, SearchResults, TrainResults


def run_path(option: str) -> Path:
    if option == "auto":
        raise UserError("name the search's folder: run=DIR")
    return Path(option).expanduser()


def read_results(run: Path, *, finished: bool = False) -> SearchResults:
    """A search's latest results. `finished` skips those of a search under way."""
    for name in [RESULTS] if finished else [PROGRESS, RESULTS]:
        try:
            return with_context(read_record(SearchResults, run / name), run)
        except FileNotFoundError, NotADirectoryError:
            continue
    if (run / JOURNAL).exists() or (run / PROGRESS).exists():
        raise UserError(f"the search in {run} has not come that far; wait for it, or continue it")
    raise UserError(f"run={run} holds no search; name the folder that nas.search wrote")


def read_training(run: Path) -> TrainResults:
    if not (run / RESULTS).exists():
        raise UserError(f"the training in {run} has not finished; wait for it, or continue it")
    return read_record(TrainResults, run / RESULTS)


def with_context(results: SearchResults, run: Path) -> SearchResults:
    """With what stands beside them: the folder's name today, its config, and later comparisons."""
    later = (read_record(LaterComparison, p) for p in run.glob(f"{COMPARISONS}/[!.]*.json"))
    return replace(
        results,
        run=replace(results.run, name=run.resolve().name),
        options={name: v for name, v in (raw_config(run) or {}).items() if name not in PRIVATE},
        comparisons=sorted(later, key=lambda comparison: comparison.number),
    )


def earlier_results(run: Path) -> list[EarlierResults]:
    """What the search had found each time before it was extended."""
    kept = []
    for path in (run / EARLIER).glob(f"[!.]*/{RESULTS}"):
        results, folder = read_record(SearchResults, path), f"{EARLIER}/{path.parent.name}"
        kept.append(
            EarlierResults(folder=folder, trials=len(results.trials), verdicts=results.verdicts)
        )
    return sorted(kept, key=lambda earlier: earlier.trials)


def read_record[T](kind: type[T], path: Path) -> T:
    try:
        written = json.loads(path.read_bytes())
        if written["format"] != FORMAT:
            raise ValueError(f"it has format {written['format']}; this release reads {FORMAT}")
        if kind is SearchResults and "command" in written:
            raise ValueError(f"it is from nas.{written['command']}")
        return _adapter(kind).validate_python(upgraded_results(written))
    except json.JSONDecodeError, UnicodeDecodeError:
        advice = "continue the run to make it again"
        if EARLIER in path.parts[-3:-2]:
            advice = "restore it, or move its folder away"
        raise UserError(f"{path} is damaged; {advice}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        reason = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    except (ValueError, KeyError, TypeError) as error:
        reason = str(error)
    what = "a training's" if kind is TrainResults else "a search's"
    raise UserError(f"cannot read {path} as {what} results: {reason}")


_adapter: Any = cache(TypeAdapter)
