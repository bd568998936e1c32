"""The rule in `jax.numpy`, as the program has it, since XLA does the fusing."""

from collections.abc import Sequence

from optevo.dsl.export.expression import Expression, Value, is_number, shape_of
from optevo.dsl.export.helpers import Helpers, shape_source
from optevo.dsl.export.lines import Rule, write_rule
from optevo.dsl.export.translator import Translator, infix
from optevo.dsl.ops import Op
from optevo.dsl.program import Program
from optevo.dsl.shapes import Shape

_FILE_NAMES = (
    *("jax", "optax", "NamedTuple", "State", "callable", "map", "zip", "range", "sum"),
    *("rule", "optimizer", "transformation", "widen", "in_lockstep"),
)


class OptaxTranslator(Translator):
    reserved_keywords = frozenset({"learning_rate", "transformation"})

    def __init__(self, program: Program) -> None:
        super().__init__(program, Helpers("jnp", {}, _FILE_NAMES), rate_is_number=False)

    def rule(self) -> Rule:
        update, *slots = self.run()
        if self.adds_decay:
            update = self.decayed(update)
        elif shape_of(update) is not Shape.TREE:
            update = self.spread(update)
        if isinstance(update, Expression):
            update.name = update.name or "update"
        return write_rule(self.inputs, [update, *slots], self.helpers.callable)

    def zeros(self) -> dict[str, str]:
        return {
            slot.name: "jnp.zeros_like(w)"
            if slot.shape is Shape.TREE
            else f"jnp.zeros({shape_source(slot.shape)}, w.dtype)"
            for slot in self.slots
        }

    def spread(self, value: Value) -> Value:
        return Expression("jnp.full_like({0}, {1})", (self.weights, value), Shape.TREE)

    def element(self, op: Op, operands: Sequence[Value]) -> Value:
        if written := self.operator(op, operands):
            return written
        match operands:
            case [
                Expression(shape=Shape.TREE, unbounded=False) as x,
                Expression(shape=Shape.SCALAR, number=False) as y,
            ] if op.name == "divide":
                # The check for zero then runs once, and not for each weight.
                return self.call("multiply", x, self.call("divide", 1.0, y))
        if all(map(is_number, operands)):  # Python's own / and ** could raise.
            first, *rest = operands
            operands = [Expression("jnp.asarray({0}, float)", (first,), shape_of(first)), *rest]
        if op.name == "power":
            return infix("**", op.name, *operands)
        return self.function(op, operands)
