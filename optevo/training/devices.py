"""Which kind of processor trains, and how. Neither library is imported until it is asked about."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

NVIDIA = Path("/dev/nvidiactl")
_WIDTH = "OPTEVO_SIDE_BY_SIDE"
_VECTORS = "amx_tile", "avx512_bf16", "avx512f", "avx2", "sve2", "sve", "asimd"

gpus_allowed = ContextVar("gpus_allowed", default=True)
last_kind = ContextVar("last_kind", default="")
"""That of the processor on which this process last trained."""


@contextmanager
def only_cpu() -> Iterator[None]:
    token = gpus_allowed.set(False)
    try:
        import jax

        with jax.default_device("cpu"):
            yield
    finally:
        gpus_allowed.reset(token)


def jax_gpu() -> str | None:
    """The name of the accelerator that JAX trains on."""
    import jax

    if not gpus_allowed.get() or jax.default_backend() == "cpu":
        return None
    return str(jax.devices()[0].device_kind)


def jax_kind() -> str:
    return jax_gpu() or cpu_kind()


def most_side_by_side() -> int:
    """How many JAX trials may be trained at once. The variable lets a CPU stand in for a GPU."""
    return int(os.environ.get(_WIDTH) or (1024 if jax_gpu() else 0))


def advice() -> str:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") == "" or not gpus_allowed.get()
    if is_hidden or not NVIDIA.exists() or entry_points(group="jax_plugins"):
        return ""
    return "this machine has a GPU, but JAX has no plug-in for it: pip install 'optevo[cuda]'"


@cache
def processor_facts() -> dict[str, str]:
    if sys.platform != "linux":
        return {"model name": platform.processor()}
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    kept = "vendor_id", "model", "model name", "flags", "CPU part", "Features"
    return {key: facts[key] for key in kept if key in facts}


def cpu_kind() -> str:
    """The libraries choose their code, and so their rounding, by maker and vector instructions."""
    facts = processor_facts()
    flags = facts.get("flags", facts.get("Features", "")).split()
    widest = next((each for each in _VECTORS if each in flags), "")
    maker = facts.get("vendor_id", "").removeprefix("Genuine").removeprefix("Authentic")
    return " ".join(filter(None, (maker, platform.machine(), widest)))
