"""Compiles so that the same trial gives the same bits."""

from collections.abc import Callable
from typing import Any

import jax

from optevo.training.devices import jax_gpu

REPEATABLE_ON_GPU = {
    "xla_gpu_deterministic_ops": True,
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
}
"""Or XLA would add in whatever order threads finish, and choose its kernels by timing them.

Triton's products rely on that timing, and cuBLAS chooses without it.
"""


def jit[T](function: Callable[..., T], *, scores: bool = False, **options: Any) -> Callable[..., T]:
    """On a CPU with one thread, as a split sum rounds otherwise. On a GPU without TF32."""
    if jax_gpu():
        precision = jax.config.values.get("jax_default_matmul_precision") or "highest"
        precise = jax.default_matmul_precision(precision)(function)
        return jax.jit(precise, compiler_options=REPEATABLE_ON_GPU, **options)
    flags: dict[str, Any] = {"xla_cpu_multi_thread_eigen": False}
    if scores:  # The library that XLA would give a split's long sums to ignores that flag.
        flags["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    return jax.jit(function, compiler_options=flags, **options)
