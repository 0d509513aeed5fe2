"""What this process may use of its machine."""

import atexit
import gc
import os
import sys
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def cpu_cores() -> int:
    """Within the affinity mask and a container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def collect_rarely() -> None:
    """Call first in a process of our own, to spare it most searches for cyclic garbage.

    Importing torch and timm makes about a million objects that stay. Python would look through
    them again and again meanwhile, and once more at exit, which takes a third of a short command.
    """
    gc.set_threshold(100_000)
    atexit.register(_leave_uncollected)


def _leave_uncollected() -> None:
    gc.freeze()
    # Triton, which torch imports, would now list all its objects as leaks. Only such last words of
    # libraries are lost: the command's own errors have been printed.
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def memory_bytes() -> int:
    """Within the limit of every control group above this process, of either version."""
    limits = [psutil.virtual_memory().total]
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            for file in (level / "memory.max", "memory" / level / "memory.limit_in_bytes"):
                if (_CGROUPS / file).exists():
                    limit = (_CGROUPS / file).read_text().strip()
                    limits += [int(limit)] if limit.isdigit() else []
    return int(min(limits))
