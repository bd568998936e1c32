"""Settings for JAX in processes that are optevo's own: the command and the workers."""

import os
import platform
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

NO_GPU = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
_CACHE_BYTES = 500_000_000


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
    # By host, since machines that share a home folder may not share a processor.
    folder = user_cache_path("optevo") / "compiled" / platform.node()
    with suppress(OSError):  # Without a cache, each command compiles for itself.
        folder.mkdir(parents=True, exist_ok=True)
        _drop_unfinished(folder)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def _drop_unfinished(folder: Path) -> None:
    """JAX writes an entry and then its time. If killed in between, it could never write another."""
    with FileLock(folder / ".lockfile", timeout=5):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(f"{entry.name.removesuffix('cache')}atime").exists():
                entry.unlink()
