"""How many cores this process may use, and how a worker gets some to itself."""

import errno
import itertools
import math
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil

ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
"""The environment that keeps numerical libraries from starting a thread for every core."""

_claims: list[socket.socket] = []


def usable_cores() -> int:
    """The cores in this process's affinity mask, or fewer if its cgroup has a CPU quota."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    quota = cpu_quota(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))
    return max(1, int(min(len(os.sched_getaffinity(0)), quota)))


def cpu_quota(membership: str, root: Path) -> float:
    """The tightest quota, in cores, on the cgroups in `membership` and on their ancestors."""
    quota = math.inf
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, files = root, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError):
                allowed, period = " ".join((mount / folder / f).read_text() for f in files).split()
                if allowed not in ("max", "-1"):
                    quota = min(quota, int(allowed) / int(period))
    return quota


def pin(count: int) -> None:
    """Confine this thread, and those it starts, to the `count` cores that are least taken.

    XLA has no thread limit but this: it sizes its pool from the affinity mask when JAX starts.
    """
    if sys.platform != "linux":
        return
    # Claims do not show across containers, or for other programs, but load does.
    busy = {n for n, load in enumerate(psutil.cpu_percent(0.1, percpu=True)) if load > 75}
    cores = sorted(os.sched_getaffinity(0), key=lambda core: (core in busy, core))
    mine: set[int] = set()
    for tenant in itertools.count():
        for core in cores:
            if core not in mine and _claim(f"optevo-core-{core}-tenant-{tenant}"):
                mine.add(core)
            if len(mine) == min(count, len(cores)):
                os.sched_setaffinity(0, mine)
                return


def _claim(name: str) -> bool:
    # An abstract socket name is a lock that all users see, that needs no file and that ends with
    # its process. The socket never listens.
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0{name}")
    except OSError as error:
        claim.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    _claims.append(claim)
    return True
