"""The pool in this process, the options of `open_pool`, and the counting of cores and GPUs."""

import math
import os
import socket
import subprocess
import sys
from functools import partial

import pytest

from optevo.errors import InputError
from optevo.workers.cores import cpu_quota
from optevo.workers.needs import Needs
from optevo.workers.pool import shared
from optevo.workers.start import open_pool


def test_no_workers_means_this_process_in_order():
    with open_pool(0) as pool:
        pool.share("data", b"123")
        pool.submit("a", os.getpid)
        pool.submit("b", partial(shared, "data"))
        assert [pool.collect() for _ in range(3)] == [[("a", os.getpid())], [("b", b"123")], []]


def test_no_workers_imports_neither_ray_nor_jax():
    code = (
        "import sys; from optevo.workers.start import open_pool\n"
        "with open_pool(0): print({'ray', 'jax'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": -1}, "workers must be 0 or more"),
        ({"cpus": 0}, "cpus must be"),
        ({"cpus": math.nan}, "cpus must be"),
        ({"gpus": -1}, "gpus must be"),
        ({"gpus": 1.5}, "gpus must be"),
        ({"job_timeout": 0}, "job_timeout must be"),
        ({"workers": 0, "address": "auto"}, "this process alone"),
        *(
            ({"address": address}, "HOST:PORT")
            for address in ["", "local", ":1", "127.0.0.1:x", "127.0.0.1:70000", "ray://[::1]:1"]
        ),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message), open_pool(**{"workers": 1, **options}):
        pass


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(InputError, match=f"cannot reach .* {address}"), open_pool(1, address):
            pass


@pytest.mark.parametrize(
    ("needs", "cpus", "gpus", "shares"),
    [
        (Needs(1, None), 3, 0, [0, 0, 0]),
        (Needs(1, None), 3, 2, [0.5, 0.5, 0.5]),
        (Needs(1, None), 3, 1, [0.3333] * 3),
        (Needs(1, None), 2, 8, [1, 1]),
        (Needs(1, None), 0, 1, []),
        (Needs(2, 0), 5, 1, [0, 0]),
        (Needs(0.1, 0), 1, 0, [0] * 10),
        (Needs(1, 0.4), 16, 2, [0.4] * 4),
        (Needs(1, 0.5), 16, 0, []),
    ],
)
def test_workers_that_fit_on_a_node(needs, cpus, gpus, shares):
    assert needs.fit(cpus, gpus) == shares


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {}, math.inf),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 2.5),
        ("1:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
    ],
)
def test_cgroup_quota(tmp_path, membership, files, quota):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_quota(membership, tmp_path) == quota


@pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores to pin to"
)
def test_separate_commands_pin_themselves_to_separate_cores():
    # Its own names for the claims, so that searches that are running meanwhile do not count.
    code = (
        "import os; from optevo.workers import cores; claim = cores._claim\n"
        "cores._claim = lambda name: claim(f'{name}-{os.getppid()}')\n"
        "cores.pin(1); print(*os.sched_getaffinity(0), flush=True); input()"
    )
    start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with start([sys.executable, "-c", code]) as a, start([sys.executable, "-c", code]) as b:
        cores = [int(process.stdout.readline()) for process in (a, b)]
        for process in a, b:
            process.communicate("\n")
    assert cores[0] != cores[1]
