"""What this process may use of its machine."""

from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def cpu_cores() -> int:
    """Within the affinity mask and a container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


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
