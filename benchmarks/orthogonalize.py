"""`orthogonalize` beside five plain Newton-Schulz steps, as version 0.4.0 took them.

    python -m benchmarks.orthogonalize

Both are compiled, and run in turns on one core. The error is against those steps in float64, on
singular values that fall from 1 to 1e-5.
"""

from statistics import median

import numpy as np

from benchmarks.timing import seconds
from optevo.dsl.kernels import orthogonalize
from optevo.workers.cores import pin
from optevo.workers.jax_settings import prefer_defaults

MODELS = {
    "64 x 64": [(64, 64)],
    "64 x 256": [(64, 256)],
    **{
        f"a block of width {n}": [(n, 3 * n), (n, n), (n, 4 * n), (4 * n, n)] for n in (32, 64, 512)
    },
}


def plain(xp, x):
    y = x.T if (tall := x.shape[0] > x.shape[1]) else x
    y = y / (xp.sqrt(xp.sum(y * y)) + 1e-8)
    for _ in range(5):
        gram = y @ y.T
        y = 3.4445 * y + (-4.775 * gram + 2.0315 * (gram @ gram)) @ y
    return y.T if tall else y


def matrix(shape):
    u, values, v = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    return np.float32(u * np.logspace(0, -5, len(values)) @ v)


def compare(name, given):
    import jax

    from optevo.training.jax_backend.compiling import jit

    def repeated(kernel):
        def once(_, each):
            return [kernel(jax.numpy, x) for x in each]

        loop = jit(lambda each, times: jax.lax.fori_loop(0, times, once, each))
        return lambda times: jax.block_until_ready(loop(given, times))

    def error(kernel):
        pairs = zip(kernel(1), (plain(np, np.float64(x)) for x in given), strict=True)
        return max(np.linalg.norm(x - exact) / np.linalg.norm(exact) for x, exact in pairs)

    new, old, times = repeated(orthogonalize), repeated(plain), 1 + 10**7 // given[0].size // 50
    errors = f"errors {error(new):.0e} and {error(old):.0e}"
    ratio = median(seconds(new, times) / seconds(old, times) for _ in range(9))
    print(f"{name}: {ratio:.2f}x; {errors}")


if __name__ == "__main__":
    pin(1)
    prefer_defaults()
    for name, shapes in MODELS.items():
        compare(name, list(map(matrix, shapes)))
