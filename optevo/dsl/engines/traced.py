"""Applies a program directly to arrays, so that JAX can trace and compile that one program."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from optevo.dsl.analysis.plan import Block, Branch, Plan, Step, nested, plan
from optevo.dsl.analysis.typecheck import result_shape
from optevo.dsl.engines.layers import aligned, per_layer
from optevo.dsl.execute import call, single
from optevo.dsl.ops import OPS, Op, Scope
from optevo.dsl.program import LR, PROGRESS, STEP, Operand, Program
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import Tensor

Value = Any
"""A scalar, or a list with one array for each weight tensor, which is empty where it is unused."""


class _Typed(NamedTuple):
    shape: Shape
    parts: dict[int | None, Any]
    """By the position of each tensor that needs it. A scalar has the one key None."""


_Values = dict[Operand, _Typed | float]


def initial_slots(
    program: Program, weights: Sequence[jax.Array], tensors: Sequence[Tensor] | None = None
) -> list[Value]:
    """Zeros for each slot of a pruned program. `tensors` are by default laid out as in Flax."""
    rule, tensors = plan(program), _described(weights, tensors)
    described = list(zip(weights, tensors, rule.across(tensors)[1], strict=True))
    return [
        [
            jnp.zeros_like(leaf, _working_type(leaf))  # Which is sharded as the weights are.
            if shape is Shape.TREE and name in used
            else jnp.zeros(shape.stored(tensor) if name in used else 0, _working_type(leaf))
            for leaf, tensor, used in described
        ]
        if (shape := rule.shapes.get(name))
        else jnp.zeros((), jnp.result_type(float))
        for name in program.slots
    ]


def step(
    program: Program,
    weights: Sequence[jax.Array],
    gradient: Sequence[jax.Array],
    slots: Sequence[Value],
    *,
    lr: Any,
    count: Any,
    constants: Mapping[str, Any],
    progress: Any = 0.0,
    tensors: Sequence[Tensor] | None = None,
) -> tuple[list[jax.Array], list[Value]]:
    """The update and the next slots. `count` starts at 1, and `constants` override defaults."""
    rule, tensors = plan(program), _described(weights, tensors)
    steps, used = rule.across(tensors)
    values: _Values = {name: single(value) for name, value in program.constants}
    for name, value in {LR: lr, STEP: count, PROGRESS: progress, **constants}.items():
        values[name] = _Typed(Shape.SCALAR, {None: jnp.asarray(value, float)})
    for name, leaves in ((program.weights, weights), (program.gradient, gradient)):
        working = [leaf.astype(_working_type(leaf)) for leaf in leaves]
        values[name] = _Typed(Shape.TREE, dict(enumerate(working)))
    held = dict(zip(program.slots, slots, strict=True))
    for name in rule.slots:
        shape = rule.shapes[name]
        values[name] = _Typed(shape, dict(enumerate(held[name])) if shape else {None: held[name]})
    run = _Run(rule, steps, tensors, list(map(_working_type, weights)))
    run.block(nested(steps), values, frozenset(range(len(tensors))))
    update, *following = (values.get(name, 0.0) for name in rule.program.returns)
    for name, value in zip(rule.program.slots, following, strict=True):
        if shape := rule.shapes[name]:
            held[name] = [
                run.whole(value, shape, n) if name in used[n] else leaf
                for n, leaf in enumerate(held[name])
            ]
        else:
            held[name] = run.whole(value, shape, None).astype(held[name].dtype)
    change = [run.whole(update, Shape.TREE, n).astype(w.dtype) for n, w in enumerate(weights)]
    return change, list(held.values())


class _Run:
    def __init__(
        self, rule: Plan, steps: Sequence[Step], tensors: Sequence[Tensor], types: Sequence[Any]
    ) -> None:
        self._rule, self._steps, self._tensors, self._types = rule, steps, tensors, types

    def block(self, block: Block, values: _Values, active: frozenset[int]) -> None:
        """Run it on the `active` tensors, and add what it assigns to `values`."""
        for each in block:
            if isinstance(each, Step):
                if on := each.tensors & active:
                    self._statement(each, values, sorted(on))
                continue
            on = active & frozenset[int]().union(*(s.tensors for s in _steps_in((each,))))
            if self._rule.shapes[each.condition]:
                for n in sorted(on):
                    self._branch(each, values, frozenset([n]))
            elif on:
                self._branch(each, values, on)

    def whole(self, value: _Typed | float, shape: Shape, n: int | None) -> jax.Array:
        """One tensor's part of a value, or a scalar, as a slot of that shape would hold it."""
        if n is None:
            return jnp.asarray(_part(value, None), jnp.result_type(float))
        array = jnp.asarray(self._aligned(value, shape, n), self._types[n])
        return jnp.broadcast_to(array, shape.stored(self._tensors[n]))

    def _statement(self, step: Step, values: _Values, on: list[int]) -> None:
        target, op, operands = step.statement
        given = [values[each] if isinstance(each, str) else single(each) for each in operands]
        value, shape = call(OPS[op], given, partial(self._apply, on)), self._rule.shapes[target]
        if op == "identity" and shape:  # One side of a `where`, which other tensors may not take.
            self._store(values, target, {n: self.whole(value, shape, n) for n in on})
        elif isinstance(value, _Typed):
            self._store(values, target, value.parts)
        else:
            values[target] = value

    def _store(self, values: _Values, name: str, parts: Mapping[int | None, Any]) -> None:
        before = values.get(name)
        others = before.parts if isinstance(before, _Typed) else {}
        values[name] = _Typed(self._rule.shapes[name], {**others, **parts})

    def _branch(self, branch: Branch, values: _Values, on: frozenset[int]) -> None:
        inside = list(_steps_in((branch,)))
        outside = [each for each in self._steps if each not in inside]
        read = {x for s in outside for x in (*s.statement.operands, *dict(s.conditions))}
        read.update(self._rule.program.returns)
        wanted: dict[tuple[str, int | None], None] = {}
        for (target, _, _), _, users in inside:
            if target in read:
                parts = sorted(users & on) if self._rule.shapes[target] else [None]
                wanted.update(dict.fromkeys((target, n) for n in parts))

        def results(*sides: Block) -> list[jax.Array]:
            local = dict(values)
            for side in sides:
                self.block(side, local, on)
            return [self._or_zeros(local, name, n) for name, n in wanted]

        taken = _part(values[branch.condition], min(on)) != 0
        if jnp.ndim(taken):
            made = self._by_layer(branch, values, min(on), wanted, results)
        else:
            made = _either(taken, partial(results, branch.then), partial(results, branch.otherwise))
        for (name, n), array in zip(wanted, made, strict=True):
            self._store(values, name, {n: array})

    def _by_layer(self, branch: Branch, values: _Values, n: int, wanted: Any, results: Any) -> Any:
        """The layers of a stack may disagree, and a side runs if any of them takes it."""
        condition = values[branch.condition]
        taken = _part(condition, n) != 0
        then = _either(jnp.any(taken), partial(results, branch.then), results)
        otherwise = _either(jnp.all(taken), results, partial(results, branch.otherwise))
        return [
            jnp.where(self._aligned(condition, self._rule.shapes[name], n) != 0, x, y)
            for (name, _), x, y in zip(wanted, then, otherwise, strict=True)
        ]

    def _or_zeros(self, values: _Values, name: str, n: int | None) -> jax.Array:
        """Both sides must give every result, though none is read from a side that lacks it."""
        value = values.get(name, 0.0)
        missing = isinstance(value, _Typed) and n not in value.parts
        return self.whole(0.0 if missing else value, self._rule.shapes[name], n)

    def _apply(self, on: list[int], op: Op, operands: Sequence[_Typed | float]) -> _Typed:
        assert op.kernel
        shapes = [each.shape if isinstance(each, _Typed) else Shape.SCALAR for each in operands]
        shape = result_shape(op, shapes)
        if op.scope is Scope.ELEMENT and not shape:
            return _Typed(shape, {None: op.kernel(jnp, *(_part(x, None) for x in operands))})
        parts: dict[int | None, Any] = {}
        for n in on:
            if op.scope is Scope.ELEMENT:
                result = op.kernel(jnp, *(self._aligned(x, shape, n) for x in operands))
                parts[n] = jnp.asarray(result)
                continue
            tensor, given = self._tensors[n], op.given(shapes)
            pairs = zip(operands, given, strict=True)
            arrays = [self.whole(x, to, n if to else None) for x, to in pairs]
            if op.scope is Scope.GLOBAL:
                parts[n] = op.kernel(jnp, *arrays)
                continue
            parts[n] = per_layer(op, tensor, arrays, given)
        return _Typed(shape, parts if shape else {None: sum(parts.values(), jnp.zeros(()))})

    def _aligned(self, value: _Typed | float, to: Shape, n: int) -> Any:
        if not isinstance(value, _Typed):
            return value
        return aligned(_part(value, n), value.shape, to, self._tensors[n])


def _either(taken: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(taken, jax.core.Tracer):
        return lax.cond(taken, then, otherwise)
    return then() if taken else otherwise()  # Outside `jit`, a `cond` compiles at every call.


def _steps_in(block: Block) -> Iterator[Step]:
    for each in block:
        yield from [each] if isinstance(each, Step) else _steps_in(each.then + each.otherwise)


def _part(value: _Typed | float, n: int | None) -> Any:
    return value.parts[n if value.shape else None] if isinstance(value, _Typed) else value


def _described(weights: Sequence[jax.Array], tensors: Sequence[Tensor] | None) -> Sequence[Tensor]:
    return [Tensor.of_shape(leaf.shape) for leaf in weights] if tensors is None else tensors


def _working_type(leaf: jax.Array) -> Any:
    """Half precision would lose a slow average altogether, so rules run in float32 at least."""
    return jnp.promote_types(leaf.dtype, jnp.float32)
