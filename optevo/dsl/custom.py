"""An op that a user has defined in the language. Each call of it is written out in its place.

So no program holds one, and workers, run folders, the algebra and exports need not know of it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from optevo.dsl.rule import Statement
from optevo.dsl.spelling import Operand


@dataclass(frozen=True)
class CustomOp:
    """The last of its statements gives its result."""

    name: str
    parameters: tuple[str, ...]
    statements: tuple[Statement, ...]

    @property
    def arity(self) -> int:
        return len(self.parameters)

    def inlined(self, call: Statement, fresh: Iterator[str]) -> list[Statement]:
        """Statements that do what `call` does, and assign to no other name that is in use."""
        values: dict[Operand, Operand] = dict(zip(self.parameters, call.operands, strict=True))
        written = []
        for number, (target, op, operands) in enumerate(self.statements, 1):
            name = call.target if number == len(self.statements) else next(fresh)
            written.append(Statement(name, op, tuple(values.get(x, x) for x in operands)))
            values[target] = name
        return written
