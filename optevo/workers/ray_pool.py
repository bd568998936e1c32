"""Ray actors as `Workers`, on a private local Ray or on an existing cluster.

Run as a program, this module is the head of the private Ray.
"""

import logging
import math
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import cloudpickle
import ray
from ray import _raylet
from ray._private import ray_constants
from ray._private import worker as ray_worker
from ray.exceptions import (
    ActorDiedError,
    AuthenticationError,
    OutOfMemoryError,
    RayActorError,
    RayError,
)
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from optevo.errors import InputError
from optevo.workers.cores import ONE_THREAD, pin
from optevo.workers.dispatch import Died, Raised, Reply, Returned
from optevo.workers.environment import environment
from optevo.workers.jax_settings import NO_GPU, for_workers, prefer_defaults
from optevo.workers.keeper import kept
from optevo.workers.needs import Needs
from optevo.workers.pool import Job, outcome, receive

OBJECT_STORE_BYTES = 200 * 2**20
"""For the private Ray. What does not fit goes to its temp folder."""
READY = "optevo: Ray is at "
SURELY_SENT = 0.05
"""Seconds that a call is left before it is cancelled. One that Ray has not yet sent would leave a
gap in the actor's sequence, at which the actor waits for 30 seconds and then fails."""

PRIVATE = {
    # Despite its name, this keeps Ray on loopback on every platform.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    # A pinned worker cannot move away from another program, so it must not yield to it either.
    "RAY_worker_niceness": "0",
    # Nothing reads these, and they take time from the workers.
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_metrics_collection": "0",
}
IMPATIENT = {"RAY_gcs_rpc_server_connect_timeout_s": "2", "RAY_py_gcs_connect_timeout_s": "3"}
"""Ray waits twice for the first and once for the second before it gives up on a silent address."""


class Worker:
    """The actor. It lives long, so that what its jobs have compiled stays cached."""

    def __init__(self, cores: int, gpus: float, home: str | None) -> None:
        if home:
            os.environ["HOME"] = home
        if not gpus:
            os.environ.update(NO_GPU)
        prefer_defaults()
        pin(cores)

    def receive(self, name: str, payload: bytes) -> None:
        receive(name, payload)

    def run(self, job: Job) -> Reply:
        start = time.perf_counter()
        try:
            result, kind = outcome(job)
            return Returned(result, time.perf_counter() - start, kind)
        except Exception as error:
            return Raised(_portable(error))


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a stand-in if it would not survive pickling."""
    note = f"In a worker:\n{''.join(traceback.format_exception(error))}"
    try:
        cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error


class Place(NamedTuple):
    """A worker's share of a GPU, and the node that it must be on, if any."""

    gpus: float
    node: str | None = None


class RayWorkers:
    """Keeps one actor for each of `places`."""

    def __init__(
        self, places: Callable[[], list[Place]], cpus: float, home: str | None, **options: Any
    ) -> None:
        self._places = places
        self._cores = math.ceil(cpus)
        self._home = home
        self._actor: Any = ray.remote(Worker)
        self._options = {"enable_task_events": False, **options}
        self._taken: dict[Any, Place] = {}
        self._done: SimpleQueue[tuple[Hashable, Future[Reply]]] = SimpleQueue()
        self._payloads: dict[str, Any] = {}
        self._unwanted: deque[tuple[float, Any]] = deque()

    def grow(self) -> list[Hashable]:
        places = self._places()
        vacant = Counter(places) - Counter(self._taken.values())
        room = max(0, len(places) - len(self._taken))
        return [self._start(place) for place in list(vacant.elements())[:room]]

    def _start(self, place: Place) -> Any:
        where = place.node and NodeAffinitySchedulingStrategy(place.node, soft=False)
        actor = self._actor.options(num_gpus=place.gpus, scheduling_strategy=where, **self._options)
        worker = actor.remote(self._cores, place.gpus, self._home)
        self._taken[worker] = place
        for name, payload in self._payloads.items():
            worker.receive.remote(name, payload)
        return worker

    def stop(self, worker: Any) -> None:
        ray.kill(worker)
        del self._taken[worker]

    def stop_all(self) -> None:
        for worker in list(self._taken):
            self.stop(worker)

    def send(self, worker: Any, job: Job) -> Any:
        call = worker.run.remote(job)
        call.future().add_done_callback(lambda future: self._done.put((call, future)))
        return call

    def withdraw(self, call: Any) -> None:
        self._unwanted.append((time.monotonic() + SURELY_SENT, call))

    def wait(self, seconds: float) -> list[tuple[Hashable, Reply]]:
        while self._unwanted and self._unwanted[0][0] <= time.monotonic():
            ray.cancel(self._unwanted.popleft()[1], recursive=False)
        seconds = min(seconds, SURELY_SENT) if self._unwanted else seconds
        # Not `ray.wait`, which garbles an exception that a signal handler raises meanwhile.
        try:
            done = [self._done.get(timeout=seconds)]
        except Empty:
            return []
        done += [self._done.get() for _ in range(self._done.qsize())]
        return [(call, _reply(future)) for call, future in done]

    def share(self, name: str, payload: bytes) -> None:
        self._payloads[name] = ray.put(payload)
        for worker in self._taken:
            worker.receive.remote(name, self._payloads[name])


def _reply(future: Future[Reply]) -> Reply:
    try:
        return future.result()
    except OutOfMemoryError:
        return Died("its node ran out of memory")
    except ActorDiedError as error:
        # A worker that cannot start says why on the last line. Other deaths get a page of guesses.
        said = str(error).strip().splitlines()[-1].strip()
        return Died(said if error.actor_init_failed else "the worker's process or node died")
    except RayActorError:
        return Died("the worker could not be reached")
    except RayError as error:
        return Raised(error)


@contextmanager
def private_workers(workers: int | None, needs: Needs, cores: int) -> Iterator[RayWorkers]:
    """Workers on a Ray of their own, which has a fresh token and stays on loopback."""
    if ray.is_initialized():
        raise InputError(
            "this process is already connected to Ray; use the address 'auto' to run there, "
            "or call ray.shutdown() first"
        )
    count = workers or max(1, int(cores / max(needs.cpus, 1)))
    settings = {**PRIVATE, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    # The user's own Ray settings are meant for some other Ray, and could open this one up.
    ambient = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    variables = {**for_workers(ambient), **settings, **ONE_THREAD, "PYTHONPATH": path}
    with (
        kept([sys.executable, "-P", "-m", __name__, str(count)], variables) as head,
        _connected(_await_address(head), {**ambient, **settings}),
    ):
        gpus = ray.cluster_resources().get("GPU", 0)
        places = list(map(Place, Needs(1, needs.gpus).fit(count, gpus)))
        if len(places) < (workers or 1):
            raise InputError(
                f"{workers or 1} worker(s) with gpus = {needs.gpus} do not fit on the "
                f"{gpus:g} GPU(s) of this machine; --workers 0 takes what there is"
            )
        yield RayWorkers(lambda: places, needs.cpus, str(Path.home()), num_cpus=1)


def _await_address(head: subprocess.Popen[str]) -> str:
    output = []
    for line in head.stdout or ():
        if line.startswith(READY):
            return line.removeprefix(READY).strip()
        output.append(line)
    raise RuntimeError(f"Ray did not start:\n{''.join(output)}")


def _serve(cpus: int, folder: Path) -> None:
    """Be the head of a private Ray until killed."""
    # Unless it finds this file, Ray asks the cloud metadata addresses where it is running.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = os.environ["RAY_TMPDIR"] = str(folder)
    # Nobody reads the pipe after the address, so Ray's processes must not inherit it and fill it.
    pipe = os.fdopen(os.dup(1), "w", buffering=1)
    with (folder / "head.log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.stderr = pipe
    ray.init(
        address="local",
        num_cpus=cpus,
        object_store_memory=OBJECT_STORE_BYTES,
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
    )
    print(f"\n{READY}{ray.get_runtime_context().gcs_address}", file=pipe)
    threading.Event().wait()


@contextmanager
def cluster_workers(workers: int | None, needs: Needs, address: str) -> Iterator[RayWorkers]:
    """Workers on an existing cluster: as many as fit at any time, or else `workers` at most."""

    def places() -> list[Place]:
        fitting = [
            Place(share, node["NodeID"])
            for node in ray.nodes()  # type: ignore[no-untyped-call]
            if node["Alive"]
            for share in needs.fit(*(node["Resources"].get(x, 0) for x in ("CPU", "GPU")))
        ]
        if not workers:  # An autoscaler is not told of an actor that waits for a given node.
            return fitting
        # Those that do not fit yet wait in Ray's queue, where an autoscaler sees them.
        shares = sorted((each.gpus for each in fitting), reverse=True)
        return list(map(Place, [*shares, *[needs.gpus or 0.0] * workers][:workers]))

    with ExitStack() as stack:
        if not ray.is_initialized():
            _join(stack, address)
        elif address != "auto":
            raise InputError(f"this process is already connected to Ray; use 'auto', not {address}")
        threads = {"env_vars": ONE_THREAD}
        actors = RayWorkers(places, needs.cpus, None, num_cpus=needs.cpus, runtime_env=threads)
        stack.callback(actors.stop_all)
        yield actors


def _join(stack: ExitStack, address: str) -> None:
    try:
        stack.enter_context(_connected(address, {**IMPATIENT, **os.environ}))
    except AuthenticationError as error:
        raise InputError(
            f"the Ray cluster at {address} needs its token: set RAY_AUTH_MODE and RAY_AUTH_TOKEN "
            "as on its head node"
        ) from error
    except (ConnectionError, RuntimeError, RayError) as error:
        cause = str(error.__cause__ or error).split(". ")[0].strip().rstrip(".")
        raise InputError(
            f"cannot join a Ray cluster at {address}: {cause}. Run on one of its nodes, and give "
            "the address that `ray start --head` printed, not the dashboard's"
        ) from error


@contextmanager
def _connected(address: str, variables: Mapping[str, str]) -> Iterator[None]:
    """Connect this process under other settings than Ray may have read when it was imported.

    Ray has no public way to do that, so these private names are why its version is bounded.
    """
    overrides = [
        # Or Ray swaps a loopback address for the outward one, found by routing to a public host.
        (ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Under `uv run` Ray would upload the working folder and build an environment per worker.
        (ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray has no option that stops it printing a page to stdout for each worker that dies.
        (ray_worker, "print_to_stdstream", lambda *_, **__: None),
    ]
    with ExitStack() as stack:
        stack.callback(_reread_settings)
        for module, name, value in overrides:
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)
        stack.callback(_keeping_sigterm, ray.shutdown)
        # Ray puts the working folder on its workers' import path, and it may be someone else's run.
        with environment(variables), chdir(Path(__file__).parents[2]):
            _reread_settings()
            _keeping_sigterm(ray.init, address, log_to_driver=False, logging_level=logging.ERROR)
        yield


def _reread_settings() -> None:
    _raylet.Config.initialize("")  # type: ignore[attr-defined]
    _raylet.AuthenticationTokenLoader.instance().reset_cache()  # type: ignore[attr-defined]


def _keeping_sigterm(function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Call into Ray, which takes over SIGTERM, and give the signal back to its owner."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        function(*args, **kwargs)
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), Path(sys.argv[2]))
