"""Real workers on the private local Ray."""

import ipaddress
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from optevo.errors import InputError, MachineError
from optevo.workers.dispatch import Raised, Returned
from optevo.workers.pool import shared
from optevo.workers.start import open_pool


def run(pool, jobs):
    for key, job in enumerate(jobs):
        pool.submit(key, job)
    results = {}
    while len(results) < len(jobs):
        results.update(pool.collect())
    return [results[key] for key in range(len(jobs))]


def scratch_folder(processes):
    heads = [p for p in processes if p.cmdline()[2:4] == ["-m", "optevo.workers.ray_pool"]]
    return Path(heads[0].cmdline()[-1])


def surroundings():
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    return Path.home(), Path.cwd(), cores, os.environ["OPENBLAS_NUM_THREADS"]


def fail(kind, *args):
    raise kind(*args)


def freeze_once(marker):
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGSTOP)
    return "thawed"


class AwkwardError(Exception):
    """Does not survive pickling."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class TestOnePool:
    @pytest.fixture(scope="class")
    @staticmethod
    def pool():
        with open_pool(2, gpus=0, job_timeout=2) as pool:
            yield pool

    def test_workers_are_long_lived_processes(self, pool):
        assert pool.size == 2
        assert len(set(run(pool, [os.getpid] * 200)) - {os.getpid()}) == 2

    def test_workers_are_pinned_and_see_the_callers_folders(self, pool):
        assert run(pool, [surroundings]) == [(Path.home(), Path.cwd(), 1, "1")]

    def test_every_socket_is_on_loopback(self, pool):
        started = psutil.Process().children(recursive=True)
        sockets = [s for p in [psutil.Process(), *started] for s in p.net_connections()]
        ends = {
            end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end
        }
        assert ends
        assert all(ipaddress.ip_address(end).is_loopback for end in ends)
        assert (scratch_folder(started) / "ray_bootstrap_config.yaml").exists()

    def test_ray_turns_away_a_caller_without_the_token(self, pool):
        address = sys.modules["ray"].get_runtime_context().gcs_address
        code = f"import optevo.workers.start as w; w.open_pool(1, {address!r}).__enter__()"
        environment = {
            **os.environ,
            "RAY_AUTH_MODE": "disabled",
        }
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
        assert b"needs its token" in done.stderr

    def test_exceptions_keep_their_type_and_message(self, pool):
        with pytest.raises(InputError) as caught:
            run(pool, [partial(fail, InputError, "no good")])
        assert (caught.type, str(caught.value)) == (InputError, "no good")
        assert "in fail" in caught.value.__notes__[0]
        with pytest.raises(RuntimeError, match="AwkwardError: 1 and 2"):
            run(pool, [partial(fail, AwkwardError, 1, 2)])

    def test_short_jobs_overtake_a_long_one(self, pool, tmp_path):
        def await_others():
            while len(list(tmp_path.iterdir())) < 20:
                time.sleep(0.01)
            return os.getpid()

        pids = run(pool, [os.getpid] * 100)
        others = [(tmp_path / str(n)).touch for n in range(20)]
        assert run(pool, [await_others, *others])[0] in pids

    def test_a_withdrawn_call_is_skipped_and_does_not_block_its_worker(self, pool, tmp_path):
        actors, worker = pool._workers, pool._ready[0].name

        def reply_to(call):
            while not (reply := dict(actors.wait(1)).get(call)):
                pass
            return reply

        def hold():
            while not (tmp_path / "go").exists():
                time.sleep(0.01)

        actors.send(worker, hold)
        actors.withdraw(unwanted := actors.send(worker, int))
        early = dict(reply for _ in range(4) for reply in actors.wait(0.25))
        (tmp_path / "go").touch()
        assert isinstance(early.get(unwanted) or reply_to(unwanted), Raised)
        for _ in range(30):  # Ray may not have sent it yet.
            actors.send(worker, partial(time.sleep, 0.02))
            time.sleep(0.005)
            actors.withdraw(unwanted := actors.send(worker, int))
            reply_to(unwanted)
            assert isinstance(reply_to(actors.send(worker, int)), Returned)

    def test_a_second_pool_at_once_is_refused(self, pool):
        with pytest.raises(InputError, match="already connected"), open_pool(1):
            pass

    def test_a_frozen_worker_is_replaced(self, pool, tmp_path):
        assert run(pool, [partial(freeze_once, tmp_path / "frozen")]) == ["thawed"]

    def test_only_the_job_that_kills_workers_is_lost(self, pool, capfd):
        pool.share("data", b"123" * 100_000)
        read = partial(shared, "data")
        results = run(pool, [read] * 10 + [partial(os._exit, 1)] + [read] * 10)
        assert isinstance(results.pop(10), MachineError)
        assert results + run(pool, [read]) == [b"123" * 100_000] * 21
        assert capfd.readouterr() == ("", "")


def test_an_exception_leaves_everything_as_it_was(monkeypatch, tmp_path):
    """By now Ray has been imported and used in this process, with another token."""
    (long := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    before = dict(os.environ), signal.getsignal(signal.SIGTERM)
    with pytest.raises(ZeroDivisionError), open_pool(1) as pool:
        assert (dict(os.environ), signal.getsignal(signal.SIGTERM)) == before
        started = psutil.Process().children(recursive=True)
        folder = scratch_folder(started)
        run(pool, [partial(divmod, 1, 0)])
    assert (dict(os.environ), signal.getsignal(signal.SIGTERM)) == before
    assert not [process for process in started if process.is_running()]
    assert not folder.exists()


DRIVER = """
import functools, signal, sys, time
from optevo.workers.start import open_pool
signal.signal(signal.SIGINT, signal.default_int_handler)  # Background commands start without it.
try:
    with open_pool(1) as pool:
        pool.submit(0, functools.partial(time.sleep, 600))
        print("jax" in sys.modules, flush=True)
        while True:
            assert not pool.collect()
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_behind(number):
    with subprocess.Popen(
        [sys.executable, "-c", DRIVER],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as driver:
        first = driver.stdout.readline()
        started = psutil.Process(driver.pid).children(recursive=True)
        try:
            folder = scratch_folder(started)
        finally:
            os.killpg(driver.pid, number)
        output = first + driver.stdout.read()
    assert output == ("False\ninterrupted\n" if number == signal.SIGINT else "False\n")
    keeper, *others = started
    # An orphaned keeper stays a zombie where the first process of the machine reaps nothing.
    with suppress(psutil.NoSuchProcess):
        for _ in range(600):
            if keeper.status() == psutil.STATUS_ZOMBIE:
                break
            time.sleep(0.05)
        assert keeper.status() == psutil.STATUS_ZOMBIE
    assert not [process for process in others if process.is_running()]
    assert not folder.exists()
