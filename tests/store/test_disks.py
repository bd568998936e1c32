"""A run folder on a network file system, which here is a local one that is said to be."""

import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pytest

from optevo.api.configuring import configure, resolve
from optevo.errors import InputError
from optevo.proxy_tasks.named import TaskSet
from optevo.store import database
from optevo.store.disks import disk_of
from optevo.store.study_records import SweepRecord
from optevo.store.tables import RunRecord


def mount(monkeypatch, folder, kind, options="rw"):
    mounts = [("/", "ext4", "rw"), (str(folder), kind, options), (f"{folder}-other", "xfs", "")]
    listed = [SimpleNamespace(mountpoint=m, fstype=k, opts=o) for m, k, o in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)


def new_run(folder):
    return database.creating(folder, RunRecord(resolve(configure("smoke"), TaskSet())))


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("xfs", "rw", (True, True)),
        ("nfs4", "rw,local_lock=none", (False, True)),
        ("nfs", "rw,nolock,local_lock=all", (False, False)),
        ("lustre", "rw,localflock", (False, False)),
        ("fuse.anything", "rw", (False, True)),
    ],
)
def test_the_nearest_mount_decides_even_through_a_link(
    monkeypatch, tmp_path, kind, options, expected
):
    (tmp_path / "link").symlink_to(tmp_path / "mounted")
    mount(monkeypatch, tmp_path / "mounted", kind, options)
    assert disk_of(tmp_path / "link/new/run") == expected


@pytest.mark.parametrize("options", ["rw", "nolock"])
def test_it_shares_no_memory_and_has_one_writer(monkeypatch, tmp_path, options):
    mount(monkeypatch, tmp_path, "nfs", options)
    with new_run(folder := tmp_path / "run") as store:
        store.add(SweepRecord("batch", "mlp", []))
        assert {each.name for each in folder.glob("run*")} == {"run.sqlite"}
        with database.reading(folder) as other:
            assert len(other.all(SweepRecord)) == 1
        with pytest.raises(InputError, match="another optevo command"):
            database.refuse_busy(folder)
    database.refuse_busy(folder)


def test_the_writer_waits_for_a_reader(monkeypatch, tmp_path):
    def read():
        with database.reading(tmp_path / "run") as other:
            other.all(SweepRecord), began.set(), time.sleep(1.3)

    mount(monkeypatch, tmp_path, "nfs")
    with new_run(tmp_path / "run") as store:
        began, reader = threading.Event(), threading.Thread(target=read)
        reader.start(), began.wait()
        store.add(SweepRecord("batch", "mlp", []))
        reader.join()
        assert len(store.all(SweepRecord)) == 1


def test_a_commit_that_a_kill_cut_short_is_undone(monkeypatch, tmp_path):
    mount(monkeypatch, tmp_path, "nfs")
    with new_run(tmp_path / "run") as store:
        store.add(SweepRecord("batch", "mlp", []))
    cut_short = """if 1:
        import os, sqlite3
        run = sqlite3.connect("run/run.sqlite")
        run.execute("PRAGMA cache_size = 1")
        run.executemany("INSERT INTO sweeps VALUES (NULL, ?)", [("x" * 9999,)] * 99)
        os._exit(0)
    """
    subprocess.run([sys.executable, "-c", cut_short], cwd=tmp_path, check=True)
    assert (tmp_path / "run/run.sqlite-journal").exists()
    with database.reading(tmp_path / "run") as store:
        assert len(store.all(SweepRecord)) == 1
