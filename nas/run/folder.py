"""A run's folder as a whole: who may write to it, and what is kept when it is extended."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from nas.errors import UserError
from nas.files import remove_partials, staged_folder

RESULTS, PROGRESS, EARLIER = "results.json", "progress.json", "earlier"
JOURNAL, COMPARISONS = "study.log", "comparisons"
_VIEWS = (RESULTS, "report.html", "trials.csv", "front.png")
_WSL = "https://learn.microsoft.com/windows/wsl/install"


@contextmanager
def locked(run: Path) -> Iterator[None]:
    if sys.platform == "win32":  # files that one process reads could not be replaced by another
        raise UserError(f"training needs Linux or macOS; on Windows, use WSL: {_WSL}")
    run.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"run={run} is in use by another process") from None
    with lock:
        remove_partials(run)
        yield


def keep_earlier_results(run: Path) -> None:
    """Copy a finished search's verdicts and exports aside, before more trials replace them."""
    if not (run / RESULTS).exists():
        return
    trials = len(json.loads((run / RESULTS).read_bytes()).get("trials", ()))
    if not (kept := run / EARLIER / f"{trials}_trials").exists():
        with staged_folder(kept) as folder:
            for view in (run / name for name in _VIEWS):
                if view.exists():
                    shutil.copy(view, folder)
            if (run / "export").exists():
                shutil.copytree(run / "export", folder / "export")
