"""Settings for JAX in processes that are optevo's own: the command and the workers."""

import os
import platform
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from optevo.training.devices import processor_facts

NO_GPU = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
_CACHE_BYTES, _CACHE_FOLDERS = 500_000_000, 3
_KEPT_OFF = "OPTEVO_DRIVER_ON_CPU"


def prefer_defaults() -> None:
    """Call before JAX is imported. Whatever the user has set in the environment stays."""
    # Runs are awaited at once, so handing each to another thread would only add a delay.
    os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")
    # XLA splits a very long sum over as many threads as the process has cores, even in training.
    # That changes its rounding, so a run would depend on where it was trained.
    os.environ.setdefault("PJRT_NPROC", "1")
    # The threads of a factorization spin while they wait, so other load would skew its timing.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Workers may share a GPU, and a command may load JAX just to look at a task.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    # By processor, since machines that share a home folder may not run each other's code.
    name = sha256(repr((platform.machine(), processor_facts())).encode()).hexdigest()[:12]
    folder = user_cache_path("optevo") / "compiled" / name
    with suppress(OSError):  # Without a cache, each command compiles for itself.
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        _drop_oldest(folder.parent)
        _drop_unfinished(folder)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def keep_driver_off_gpus() -> None:
    """Call before JAX is imported, in a process that leaves training to workers."""
    if "JAX_PLATFORMS" not in os.environ:
        os.environ |= {"JAX_PLATFORMS": "cpu", _KEPT_OFF: "1"}


def for_workers(variables: Mapping[str, str]) -> dict[str, str]:
    """Without what `keep_driver_off_gpus` has set."""
    own = (_KEPT_OFF, "JAX_PLATFORMS") if _KEPT_OFF in variables else ()
    return {name: value for name, value in variables.items() if name not in own}


def _drop_oldest(root: Path) -> None:
    by_age = sorted(root.iterdir(), key=lambda each: each.stat().st_mtime, reverse=True)
    for folder in by_age[_CACHE_FOLDERS:]:
        if folder.stat().st_mtime < time.time() - 24 * 3600:  # Or a command may still be using it.
            shutil.rmtree(folder, ignore_errors=True)


def _drop_unfinished(folder: Path) -> None:
    """JAX writes an entry and then its time. If killed in between, it could never write another."""
    with FileLock(folder / ".lockfile", timeout=5):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(f"{entry.name.removesuffix('cache')}atime").exists():
                entry.unlink()
