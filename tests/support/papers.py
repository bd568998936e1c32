"""Optimizers that optax lacks, in NumPy from their papers' equations.

Each takes one tensor's gradients, and yields the direction of each step, before rate and decay.
"""

import numpy as np


def sign_rule(gain, gradients):
    momentum = 0.0
    for gradient in gradients:
        momentum = 0.9 * momentum + 0.1 * gradient
        yield gain(np.sign(gradient) * np.sign(momentum)) * gradient


def inverse_fourth_root(factor):
    values, vectors = np.linalg.eigh(factor)
    return vectors @ np.diag((values + 1e-5 * values[-1]) ** -0.25) @ vectors.T


def shampoo(gradients):
    momentum = left = right = 0.0
    for gradient in gradients:
        direction = momentum = 0.9 * momentum + 0.1 * gradient
        if gradient.ndim == 2 and momentum.any():
            left = 0.95 * left + 0.05 * gradient @ gradient.T
            right = 0.95 * right + 0.05 * gradient.T @ gradient
            direction = inverse_fourth_root(left) @ momentum @ inverse_fourth_root(right)
        yield direction / (np.sqrt(np.mean(direction**2)) or 1)


def orthogonalized(x):
    """Newton-Schulz steps keep the singular vectors, so here they act on the singular values."""
    x = x / (np.linalg.norm(x) + 1e-8)
    if x.ndim < 2:
        return x
    left, values, right = np.linalg.svd(x, full_matrices=False)
    for _ in range(5):
        values = np.polyval([2.0315, 0, -4.775, 0, 3.4445, 0], values)
    return (left * values) @ right


def cub(gradients):
    momentum = size = 0.0
    for gradient in gradients:
        flat = orthogonalized(0.55 * momentum + 0.45 * gradient)
        momentum = 0.86 * momentum + 0.14 * gradient
        size = 0.964 * size + 0.036 * flat**2
        yield flat / np.sqrt(size + 1e-300)


def lynx(gradients):
    momentum = size = 0.0
    left, right = (np.zeros((n, n)) for n in np.atleast_2d(gradients[0]).shape)
    for t, gradient in enumerate(gradients, 1):
        slow = t**0.5 / (t**0.5 + 2)
        white = mix = slow**6 * momentum + (1 - slow**6) * gradient
        momentum = slow * momentum + (1 - slow) * gradient
        if gradient.ndim > 1:
            half, white = left @ mix, left @ mix @ right
        if gradient.ndim > 1 and np.float32(t) % (
            np.float32(t**0.5) * np.float32(0.2)
        ) < np.float32(0.6):
            left = left - half @ half.T / (np.abs(half * mix).sum() + 1e-300)
            left = (1 - 1e-4) * left / (np.trace(left) + 1e-300) + 1e-4 * np.eye(len(left))
            right = right - white.T @ white / (np.abs(white * half).sum() + 1e-300)
            right = (1 - 1e-4) * right + 1e-4 * np.eye(len(right))
        size = 0.92 * size + 0.08 * white**2
        yield white / np.sqrt(size + 1e-300)


def adam(gradients, b1=0.9, b2=0.999):
    first = second = 0.0
    for t, gradient in enumerate(gradients, 1):
        first, second = b1 * first + (1 - b1) * gradient, b2 * second + (1 - b2) * gradient**2
        yield first / (1 - b1**t) / (np.sqrt(second / (1 - b2**t)) + 1e-8)


def cautious_adam(gradients):
    for gradient, direction in zip(gradients, adam(gradients), strict=True):
        kept = direction * gradient > 0
        yield direction * kept / max(kept.mean(), 1e-3)


def mars(gradients):
    corrected = gradients + 0.025 * 0.95 / 0.05 * np.diff(gradients, axis=0, prepend=0)
    return adam([each / max(1, np.linalg.norm(each)) for each in corrected], 0.95, 0.99)


def normuon(gradients):
    """For a hidden matrix, whose columns are its neurons."""
    momentum = size = 0.0
    for gradient in gradients:
        momentum = 0.95 * momentum + 0.05 * gradient
        flat = orthogonalized(0.95 * momentum + 0.05 * gradient)
        size = 0.95 * size + 0.05 * np.mean(flat**2, axis=0)
        even = flat / (np.sqrt(size) + 1e-8)
        inputs, outputs = gradient.shape
        restored = np.linalg.norm(flat) / (np.linalg.norm(even) or 1)
        yield even * restored * np.sqrt(max(1, outputs / inputs))


def refreshed(factor, basis):
    """One step of orthogonal iteration, with the shift that the language states."""
    shifted = factor / (np.trace(factor) or 1) + 1e-4 * np.eye(len(factor))
    return np.linalg.qr(shifted @ basis)[0]


def soap(gradients):
    """Vyas et al. 2024, Algorithms 3 and 4. The bases start as the identity."""
    if gradients.ndim < 3:
        yield from adam(gradients, 0.95, 0.95)
        return
    ql, qr = map(np.eye, gradients.shape[1:])
    momentum = second = left = right = 0.0
    for t, g in enumerate(gradients, 1):
        momentum = 0.95 * momentum + 0.05 * g
        second = 0.95 * second + 0.05 * (ql.T @ g @ qr) ** 2
        debias = 1 - 0.95**t
        yield ql @ (ql.T @ momentum @ qr / debias / (np.sqrt(second / debias) + 1e-8)) @ qr.T
        left, right = 0.95 * left + 0.05 * g @ g.T, 0.95 * right + 0.05 * g.T @ g
        if t == 1 or t % 10 == 0:
            ql, qr = refreshed(left, ql), refreshed(right, qr)


def pride(gradients):
    """A vector is one row, with no bases."""
    matrices = gradients.reshape(len(gradients), -1, gradients.shape[-1])
    ql, qr = map(np.eye, matrices.shape[1:])
    momentum = second = left = right = 0.0
    for t, g in enumerate(matrices, 1):
        share, mix = t**-0.6, (momentum + g) / 2
        momentum += share * (g - momentum)
        if gradients.ndim > 2 and t % 3 == 1 and t > 1:
            ql, qr = refreshed(left, ql), refreshed(right, qr)
        second += share * ((ql.T @ g @ qr) ** 2 - second)
        left += share * (g @ g.T - left)
        right += share * (g.T @ g - right)
        size = np.outer(np.sqrt(second).mean(1), np.sqrt(second).mean(0))
        direction = ql @ (ql.T @ mix @ qr / (size + 1e-300)) @ qr.T
        yield (direction / np.sqrt(np.mean(direction**2) + 1e-300)).reshape(gradients.shape[1:])


def kl_shampoo(gradients):
    """Lin et al. 2025, with its inverse factors written out. A vector is one row, with no bases."""
    matrices = gradients.reshape(len(gradients), -1, gradients.shape[-1])
    rows, columns = matrices.shape[1:]
    qa, qb, a, b = np.eye(rows), np.eye(columns), np.full(rows, 0.1), np.full(columns, 0.1)
    momentum = sa = sb = 0.0
    for t, g in enumerate(matrices, 1):
        da = g @ qb @ np.diag(1 / (b + 1e-8)) @ qb.T @ g.T / columns
        db = g.T @ qa @ np.diag(1 / (a + 1e-8)) @ qa.T @ g / rows
        sa, sb = 0.95 * sa + 0.05 * da, 0.95 * sb + 0.05 * db
        a, b = 0.95 * a + 0.05 * np.diag(qa.T @ da @ qa), 0.95 * b + 0.05 * np.diag(qb.T @ db @ qb)
        momentum = 0.9 * momentum + 0.1 * g
        left, right = (q @ np.diag((x + 1e-8) ** -0.5) @ q.T for q, x in ((qa, a), (qb, b)))
        yield (left @ momentum @ right).reshape(gradients.shape[1:])
        if gradients.ndim == 3 and (t == 1 or t % 10 == 0):
            qa, qb = refreshed(sa, qa), refreshed(sb, qb)
