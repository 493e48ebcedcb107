"""The cores, memory and open files that this process may use, and its process-wide settings."""

import atexit
import contextlib
import gc
import math
import os
import resource
from collections.abc import Collection, Iterator
from pathlib import Path

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_claimed = False


def claim_process() -> None:
    """Declares that no code of the user's shares this process, so that process-wide settings are pathrl's to make."""
    global _claimed
    _claimed = True
    # Importing and tracing make many objects that all stay alive, and scanning them for garbage, over and over and
    # once more at exit, is a tenth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def owns_process() -> bool:
    return _claimed


def allowed_cores() -> Collection[int]:
    """The numbers of those that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)


def usable_cores() -> int:
    """The cores that a scheduler or a container leaves us, which may be far fewer than the machine has."""
    quotas = _cgroup_limits("cpu", v1=["cpu.cfs_quota_us", "cpu.cfs_period_us"], v2=["cpu.max"])
    return min([len(allowed_cores()), *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def usable_memory() -> int:
    """The bytes that the machine has available, or a container's limit if that is less."""
    import psutil  # a single run never asks

    limits = _cgroup_limits("memory", v1=["memory.limit_in_bytes"], v2=["memory.max"])
    return min([psutil.virtual_memory().available, *(limit for (limit,) in limits)])


def _cgroup_limits(controller: str, v1: list[str], v2: list[str]) -> Iterator[list[int]]:
    """The numbers in these files, for this process's control group and each one above it that sets a limit."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, files = (_CGROUPS / controller, v1) if controllers else (_CGROUPS, v2)
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    yield [int(word) for name in files for word in (root / group / name).read_text().split()]


def raise_open_files_limit() -> int:
    """As far as is allowed. Returns the new limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2**16 if hard == resource.RLIM_INFINITY else min(hard, 2**16)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (OSError, ValueError):
            return soft
    return wanted
