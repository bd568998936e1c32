"""A program as an immutable value."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from numbers import Real

from optevo.dsl.intent.doubts import AS_WRITTEN, needs_mark
from optevo.dsl.rule import EVAL_WEIGHTS as EVAL_WEIGHTS
from optevo.dsl.rule import FLOAT32_MAX as FLOAT32_MAX
from optevo.dsl.rule import LR as LR
from optevo.dsl.rule import PROGRESS as PROGRESS
from optevo.dsl.rule import STEP as STEP
from optevo.dsl.rule import TEMPORARY as TEMPORARY
from optevo.dsl.rule import WEIGHT_DECAY as WEIGHT_DECAY
from optevo.dsl.rule import Rule
from optevo.dsl.rule import Statement as Statement
from optevo.dsl.rule import temporaries as temporaries
from optevo.dsl.spelling import Operand as Operand
from optevo.dsl.spelling import flat_line
from optevo.errors import InputError, unknown


@dataclass(frozen=True, repr=False)
class Program(Rule):
    """An update rule, flattened to one op per statement. `str` gives text that parses back to it.

    Attributes:
        lr: The default peak learning rate.
        constants: The named constants and their defaults.
        returns: The variables that hold the update and then each slot's next value.

    Example:
        >>> print(optevo.load("sgd").with_constants(lr=0.5), end="")
        def train(w, g, lr=0.5):
            update = g * lr
            return update
    """

    name: str = field(default="program", compare=False)
    summary: str = field(default="", compare=False)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The variables that have a value before the first statement."""
        return (self.weights, self.gradient, LR, STEP, PROGRESS, *self.slots, *dict(self.constants))

    @property
    def outputs(self) -> tuple[str, ...]:
        """The variables that are seen from outside: the update, and any evaluation weights."""
        if EVAL_WEIGHTS not in self.slots:
            return self.returns[:1]
        return self.returns[0], self.returns[1 + self.slots.index(EVAL_WEIGHTS)]

    def reads(self, name: str) -> bool:
        """Whether the value that the input `name` comes in with is used."""
        for target, _, operands in self.statements:
            if name in operands:
                return True
            if target == name:
                return False
        return name in self.returns

    def fresh_names(self, prefix: str = "t") -> Iterator[str]:
        """Numbered names that are not in use, by default temporaries."""
        return temporaries({*self.inputs, *(each.target for each in self.statements)}, prefix)

    def with_constants(self, /, **values: float) -> "Program":
        """The same program with other defaults for `lr` or for named constants."""
        known = {LR: self.lr, **dict(self.constants)}
        for name, value in values.items():
            if name not in known:
                raise InputError(f"{self.name}: {unknown('constant', name, known)}")
            known[name] = finite_number(value, f"{self.name}: {name}")
        return replace(self, lr=known.pop(LR), constants=tuple(known.items()))

    @property
    def stored(self) -> str:
        """Text for `restore`. It is far quicker to make than `str`, which may run the rule."""
        return self.around(self._lines, marked=EVAL_WEIGHTS in self.slots)

    def around(self, lines: Iterable[str], marked: bool | None = None) -> str:
        """The text of a function with this one's parameters and `return`, and `lines` between."""
        parameters = [self.weights, self.gradient, *self.slots]
        parameters += filter(self.reads, (STEP, PROGRESS))
        parameters.append(LR if self.lr == 1 else f"{LR}={self.lr!r}")
        if self.constants:
            parameters += ["*", *(f"{name}={value!r}" for name, value in self.constants)]
        body = [*lines, f"return {', '.join(self.returns)}"]
        mark = f"@{AS_WRITTEN}\n" * (needs_mark(self) if marked is None else marked)
        return mark + "\n    ".join([f"def train({', '.join(parameters)}):", *body]) + "\n"

    def __str__(self) -> str:
        return self.around(self._lines)

    @property
    def _lines(self) -> list[str]:
        return [flat_line(*statement) for statement in self.statements]

    def __repr__(self) -> str:
        return f"<Program {self.name}: {len(self.statements)} statements, slots {self.slots}>"


def finite_number(value: object, what: str) -> float:
    """`value` as a number that a program can hold, or an `InputError` about `what`."""
    if not isinstance(value, Real) or not abs(float(value)) <= FLOAT32_MAX:
        raise InputError(f"{what} must be a finite float32 number, not {value!r}")
    return float(value)
