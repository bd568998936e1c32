"""Takes each sum over all weights out of the branch that it is in.

Every tensor's rule must yield at every sum, and JAX cannot yield inside a `cond`. So a branch makes
only its tensor's term, which is 0 if the branch is not taken, and the total is asked for outside.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from optevo.dsl.analysis.plan import Step, is_global
from optevo.dsl.execute import call, single
from optevo.dsl.ops import OPS, Op, Scope
from optevo.dsl.program import Operand, Statement

TOTAL = "total"
"""In place of an op: the sum of its operand over all tensors."""


def with_totals(steps: Iterable[Step]) -> Iterator[Step]:
    """In the steps that this gives, a primitive of `Scope.GLOBAL` is one tensor's term alone."""
    names = (f"t0#sum{number}" for number in count())
    for step in steps:
        yield from _expanded(step, names) if is_global(step.statement.op) else [step]


def _expanded(step: Step, names: Iterator[str]) -> list[Step]:
    made: list[Step] = []

    def apply(op: Op, operands: Sequence[Operand]) -> Operand:
        made.append(Step(Statement(next(names), op.name, tuple(operands)), step.conditions))
        if op.scope is Scope.GLOBAL:
            made.append(Step(Statement(next(names), TOTAL, (made[-1].statement.target,))))
        return made[-1].statement.target

    target, op, operands = step.statement
    result = call(OPS[op], [x if isinstance(x, str) else single(x) for x in operands], apply)
    return [*made, Step(Statement(target, "identity", (result,)), step.conditions)]
