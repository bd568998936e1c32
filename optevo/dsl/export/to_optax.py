"""The rule in `jax.numpy`, as the program has it, since XLA does the fusing."""

from collections.abc import Sequence
from types import MappingProxyType

from optevo.dsl.analysis.typecheck import join
from optevo.dsl.export.expression import Expression, Value, is_number, shape_of
from optevo.dsl.export.helpers import shape_source
from optevo.dsl.export.lines import Rule, write_rule
from optevo.dsl.export.translator import Translator, infix
from optevo.dsl.ops import Op
from optevo.dsl.shapes import Shape

_CHOOSE = '''def choose(condition, then, otherwise, w):
    """Runs only the side that is taken."""
    sides = [lambda f=f: [jnp.asarray(x, w.dtype) for x in f()] for f in (then, otherwise)]
    if isinstance(condition, jax.core.Tracer):
        return jax.lax.cond(condition != 0, *sides)
    return sides[0]() if condition else sides[1]()  # Outside jit, a cond compiles at every call.'''


class OptaxTranslator(Translator):
    library, written, traces = "jnp", MappingProxyType({"choose": _CHOOSE}), True
    file_names = (
        *("jax", "optax", "NamedTuple", "State", "callable", "map", "zip", "range", "sum"),
        *("optimizer", "transformation", "eval_params", "zeros", "on_tensor"),
    )
    copied = MappingProxyType(
        {
            "layouts": ("layouts.trees:settled_in", "layouts.trees:tensors_of_model"),
            "always": ("engines.optax_conventions:conventional", "settings:check_settings"),
            "summed_decay": ("settings:refuse_mask",),
            "progress": ("engines.optax_state:progress_after", "settings:check_total_steps"),
            "rateless": ("settings:refuse_rate",),
            "evaluation": ("engines.optax_state:evaluation_weights",),
        }
    )
    reserved_keywords = frozenset({"learning_rate", "transformation", "mask", "refuse_mask"})

    def rule(self) -> Rule:
        update, *following = self.run()
        if self.adds_decay:
            update = self.decayed(update)
        update = self._whole(update, Shape.TREE)
        if isinstance(update, Expression):
            update.name = update.name or "update"
        slots = [self._whole(x, slot.shape) for x, slot in zip(following, self.slots, strict=True)]
        return write_rule(self.inputs, [update, *slots], self.helpers.callable, self.totals)

    def _whole(self, value: Value, shape: Shape) -> Value:
        fits = shape <= Shape.TENSOR or shape_of(value) is shape
        return value if fits else self.spread(value, shape)

    def spread(self, value: Value, shape: Shape = Shape.TREE) -> Value:
        template = f"jnp.full({shape_source(shape, '{0}.shape')}, {{1}}, {{0}}.dtype)"
        template = "jnp.full_like({0}, {1})" if shape is Shape.TREE else template
        return Expression(template, (self.weights, value), shape)

    def outcome(self, sides: Sequence[Value | None], *, stored: bool) -> list[Value]:
        given = [each or 0.0 for each in sides]
        return [self._whole(each, join([*map(shape_of, given)])) for each in given]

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
