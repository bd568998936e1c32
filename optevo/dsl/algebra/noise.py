"""Estimates what float32 rounding does to a result, by running in float64 with noise added."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from optevo.dsl.algebra.numeric import Array, Scenario, updates
from optevo.dsl.algebra.scenarios import realistic_scenario
from optevo.dsl.execute import single
from optevo.dsl.ops import Op
from optevo.dsl.program import Operand, Program

_NOISE = 2.0**-22
_EXACT_OPS = ("abs", "sign", "maximum", "minimum", "where")


def noisy_runs(program: Program, scenario: Scenario) -> Iterator[Array]:
    """Runs as other rounding might have had them: in each op, in each number, and in each sum."""
    rng = np.random.default_rng(0)
    for directions in ([-1], [1], [-1, 1]):
        nudged = _nudged(program, partial(rng.choice, directions))
        yield updates(nudged, scenario, partial(_jitter, rng))
    yield updates(program, scenario, _cancel)


@np.errstate(all="ignore")
def rounding_error(program: Program) -> float:
    """The typical relative error of the updates, in roundings of one op, and at least 1."""
    scenario = realistic_scenario().part(4)
    exact = updates(program, scenario)
    noisy = updates(program, scenario, partial(_jitter, np.random.default_rng(0)))
    errors = abs(noisy / exact - 1) if exact.shape == noisy.shape else np.zeros(0)
    errors = errors[np.isfinite(errors)]
    return max(1.0, float(np.median(errors)) / _NOISE) if errors.size else 1.0


def _jitter(rng: np.random.Generator, op: Op, operands: Sequence[Any], result: Any) -> Any:
    # Counts and truth values are exact, or `step % 10 == 0` would be all noise.
    if op.name in _EXACT_OPS or np.all((abs(result) < 2**24) & (result == np.round(result))):
        return result
    return result * (1 + rng.uniform(-_NOISE, _NOISE, np.shape(result)))


def _cancel(op: Op, operands: Sequence[Any], result: Any) -> Any:
    """What is left of a sum that nearly cancels may be all noise, and `sign` would make it 1."""
    return result * ~(abs(result) < 1e-5 * abs(operands[0])) if op.name == "add" else result


def _nudged(program: Program, direction: Callable[[], Any]) -> Program:
    """With each number that is not whole moved to a neighbouring float32."""

    def nudge(x: Operand) -> Operand:
        if isinstance(x, str) or x % 1 == 0:
            return x
        with np.errstate(under="ignore"):
            return single(float(np.nextafter(np.float32(x), np.float32(direction() * np.inf))))

    statements = (s._replace(operands=tuple(map(nudge, s.operands))) for s in program.statements)
    return replace(program, statements=tuple(statements))
