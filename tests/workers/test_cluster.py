"""A real head and worker nodes, each in namespaces of its own, with no route out.

The test runs this file as a program in the head's namespaces.
"""

import hashlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from optevo.errors import InputError, MachineError
from optevo.workers.pool import shared
from optevo.workers.start import open_pool
from tests.support import tasks
from tests.support.commands import ROOT, ended, spawned, started, stored, substance, wait_for

# When the first process of a PID namespace ends, so do all the others.
UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
OUTER = [*UNSHARE, *([] if os.geteuid() == 0 else ["--map-root-user"])]
SCRATCH = "/dev/shm"
ADDRESS = "10.77.0.1:6379"
# Each node gets its own scratch folder, so that the nodes share no files but the installation.
PREPARE = f"ip link set lo up; mount -t tmpfs scratch {SCRATCH}"
START = f"{sys.executable} -m ray.scripts.scripts start --object-store-memory 100000000"
PAYLOAD = bytes(range(256)) * 8000


def namespaces_work():
    probe = f"{PREPARE}; ip link add name hub type bridge; ip link add one type veth peer name two"
    command = ["env", *OUTER, "sh", "-ec", probe]
    return subprocess.run(command, capture_output=True).returncode == 0


@pytest.mark.cluster
def test_jobs_and_a_whole_search_come_through_faults_unchanged():
    if not namespaces_work():
        pytest.skip("needs network namespaces")
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
        "HOME": SCRATCH,
        "RAY_TMPDIR": SCRATCH,
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_worker_niceness": "0",
        "RAY_health_check_period_ms": "500",
        "RAY_health_check_timeout_ms": "1000",
        "RAY_health_check_failure_threshold": "3",
    }
    command = [
        *OUTER,
        "sh",
        "-c",
        '"$@"; exit',
        "sh",
        sys.executable,
        "-m",
        "tests.workers.test_cluster",
    ]
    options = {"capture_output": True, "text": True, "timeout": 400}
    done = subprocess.run(command, env=environment, cwd=ROOT, **options)
    assert (done.stdout, done.stderr) == ("survived\n", "")


def start_head():
    script = f"""
        {PREPARE}
        ip link add name hub type bridge; ip addr add 10.77.0.1/24 dev hub; ip link set hub up
        echo '{{}}' > ~/ray_bootstrap_config.yaml
        {START} --head --node-ip-address 10.77.0.1 --num-cpus 0 --include-dashboard false
    """
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True)


def start_node(number):
    script = f"""
        {PREPARE}; echo; read plugged
        ip addr add 10.77.0.{number}/24 dev wire; ip link set wire up
        NODE={number} {START} --address {ADDRESS} --node-ip-address 10.77.0.{number} --num-cpus 1 \
            --block > /dev/null 2>&1
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    node = subprocess.Popen([*UNSHARE, "sh", "-ec", script], **pipes)
    node.stdout.readline()
    plug = f"ip link add port{number} up master hub type veth peer name wire netns {node.pid}"
    subprocess.run(plug.split(), check=True)
    node.stdin.write(b"\n")
    node.stdin.close()
    return node


def digest(key):
    time.sleep(0.02)
    return os.environ["NODE"], hashlib.sha256(shared("data") + bytes(key)).hexdigest()


def digest_after(signal_number, key):
    """Signal this worker, unless that was tried on this node before."""
    if not (marker := Path.home() / f"signal-{signal_number}").exists():
        marker.touch()
        os.kill(os.getpid(), signal_number)
    return digest(key)


def run(pool, first=digest, midway=lambda: None):
    """Run 40 jobs, check their results, and return the nodes that did them."""
    for key in range(40):
        pool.submit(key, partial(digest if key else first, key))
    midway()
    results = []
    while len(results) < 40:
        results += pool.collect()
    assert not [result for _, result in results if isinstance(result, MachineError)]
    expected = [(key, hashlib.sha256(PAYLOAD + bytes(key)).hexdigest()) for key in range(40)]
    assert sorted((key, value) for key, (_, value) in results) == expected
    return {node for _, (node, _) in results}


def await_size(pool, size):
    while pool.size != size:
        pool.collect()


def search(name):
    """On a task whose file only the head has."""
    file = shutil.copy(tasks.__file__, SCRATCH)
    where = "--out", f"{SCRATCH}/{name}", "--address", ADDRESS, "--set=workers.job_timeout=20"
    return "search", "smoke", *tasks.OPTIONS, "--programs", 400, "--task", f"{file}:tiny", *where


def signal_a_worker(node, number):
    def workers():
        inside = psutil.Process(node.pid).children(recursive=True)
        return [each for each in inside if each.name().startswith("ray::Worker")]

    wait_for(workers)
    workers()[0].send_signal(number)


def search_through_faults(doomed, survivor):
    assert spawned(*search("calm"), "--workers", 1).code == 0
    faults = [
        (1, lambda: signal_a_worker(doomed, signal.SIGKILL)),
        (60, lambda: (doomed.kill(), start_node(5))),
        (200, lambda: signal_a_worker(survivor, signal.SIGSTOP)),
    ]
    with started(*search("rough")) as process:
        for moment, fault in faults:
            wait_for(lambda n=moment: stored(Path(SCRATCH, "rough"), "children") >= n, process)
            assert process.poll() is None
            fault()
        result = ended(process)
    assert result.code == 0, result.err
    assert substance(f"{SCRATCH}/rough") == substance(f"{SCRATCH}/calm")


def asked_of_an_autoscaler(workers, address=ADDRESS):
    """How many of a command's workers the cluster reports as wanting a node."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    from optevo.workers.needs import Needs
    from optevo.workers.ray_pool import cluster_workers

    with cluster_workers(workers, Needs(1, None), address) as actors:
        time.sleep(1.5 * bool(actors.grow()))
        demands = get_cluster_status(ray.get_runtime_context().gcs_address).resource_demands
    return sum(x.count for each in demands.ray_task_actor_demand for x in each.bundles_by_count)


def scenario():
    start_head()
    assert not asked_of_an_autoscaler(None)  # With no room at all.
    doomed, old = start_node(2), start_node(3)
    with open_pool(None, ADDRESS, job_timeout=3) as pool:
        pool.share("data", PAYLOAD)
        await_size(pool, 2)
        assert run(pool) == {"2", "3"}
        assert not asked_of_an_autoscaler(None, "auto")  # With all room taken.
        assert asked_of_an_autoscaler(3, "auto") == 3
        run(pool, partial(digest_after, signal.SIGKILL))
        await_size(pool, 2)
        assert run(pool, midway=doomed.kill) >= {"3"}
        assert pool.size == 1
        new = start_node(4)
        run(pool, partial(digest_after, signal.SIGSTOP))
        await_size(pool, 2)
        assert run(pool) == {"3", "4"}

    search_through_faults(old, new)

    # What `ray job submit` sets. The number caps the pool, and the workers above are gone.
    os.environ |= {"RAY_JOB_CONFIG_JSON_ENV_VAR": '{"runtime_env": {}}', "RAY_ADDRESS": ADDRESS}
    with open_pool(1) as pool:
        pool.share("data", PAYLOAD)
        assert run(pool) in ({"4"}, {"5"})

    os.environ["RAY_AUTH_TOKEN"] = "wrong"
    with pytest.raises(InputError, match="needs its token"), open_pool(1, ADDRESS):
        pass
    print("survived")


if __name__ == "__main__":
    scenario()
