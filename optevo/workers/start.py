"""Opens the pool that the options ask for: this process, a private Ray, or a cluster."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from optevo.errors import InputError
from optevo.workers.cores import usable_cores
from optevo.workers.dispatch import Dispatcher
from optevo.workers.environment import environment
from optevo.workers.needs import Needs
from optevo.workers.pool import LocalPool, Pool

JOB_TIMEOUT = 3600.0
CONNECT_TIMEOUT = 4.0
_FAIL_FAST = {"RAY_NUM_REDIS_GET_RETRIES": "1", "RAY_gcs_server_request_timeout_seconds": "5"}
"""Or Ray would try for minutes to join a cluster that this machine is no node of."""


@contextmanager
def open_pool(
    workers: int | None,
    address: str | None = None,
    *,
    cpus: float = 1,
    gpus: float | None = None,
    job_timeout: float | None = JOB_TIMEOUT,
) -> Iterator[Pool]:
    """Start workers, and stop them on the way out.

    Args:
        workers: How many. 0 runs jobs in this process, and None takes as many as fit.
        address: `HOST:PORT` or `"auto"` for an existing Ray cluster. Without it the workers run on
            this machine, or under `ray job submit` on that job's cluster.
        cpus: Cores for each worker.
        gpus: Each worker's share of a GPU. None divides a node's GPUs, if any, among its workers.
        job_timeout: Seconds after which a job counts as hung, or None for no limit.
    """
    needs = Needs(cpus, gpus)
    if workers is not None and workers < 0:
        raise InputError(f"workers must be 0 or more, not {workers}")
    if job_timeout is not None and not job_timeout > 0:
        raise InputError(f"job_timeout must be above 0 seconds, not {job_timeout}")
    if workers == 0:
        if address is not None:
            raise InputError(f"0 workers means this process alone, so it cannot use {address}")
        yield LocalPool(gpus=gpus != 0)
        return
    if address is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        address = "auto"
    if address is None and sys.platform == "win32":
        raise InputError("a private Ray does not run on Windows: pass --workers 0, or use WSL")
    if address not in (None, "auto"):
        _check_reachable(str(address))

    # Importing Ray reads some variables and sets others.
    with environment({**(_FAIL_FAST if address else {}), **os.environ}):
        from optevo.workers import ray_pool

    if address is None:
        opened = ray_pool.private_workers(workers, needs, usable_cores())
    else:
        opened = ray_pool.cluster_workers(workers, needs, address)
    with opened as actors:
        pool = Dispatcher(actors, job_timeout)
        pool.start(everyone=address is None)
        yield pool


def _check_reachable(address: str) -> None:
    """Ray would retry a wrong address for minutes, and then not say what was wrong with it."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or parts.netloc != address:
        raise InputError(f"the address of a Ray cluster is HOST:PORT or 'auto', not {address!r}")
    try:
        socket.create_connection((host, port), CONNECT_TIMEOUT).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address}: {error}") from error
