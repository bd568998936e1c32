"""Reads from a traced loss how each weight is used: in a product, a look-up or a sum."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod
from typing import Any, Literal, NamedTuple

from jax.extend.core import Literal as Constant
from jax.extend.core import jaxprs_in_params

from optevo.proxy_tasks.axes import Runs, View

_MOVES = {"reshape", "squeeze", "transpose", "broadcast_in_dim", "slice", "dynamic_slice", "split"}
_MOVES |= {"unstack", "stack", "concatenate", "pad", "rev", "gather"}
_KEEPS_ONE_HOT = _MOVES | {"convert_element_type", "reduce_sum", "div", "mul", "copy"}
_MIXES = ("cum", "fft", "sort", "scatter", "reduce_window", "eig", "cholesky", "triangular")


class Value(NamedTuple):
    """What is known of a variable.

    Attributes:
        views: The weights that it is made of, if it does not depend on the batch.
        data: Whether it does.
        latest: The weights of the products that lead to it with no other product between.
    """

    views: tuple[View, ...] = ()
    data: bool = False
    one_hot: bool = False
    latest: frozenset[int] = frozenset()


class Use(NamedTuple):
    kind: Literal["lookup", "product", "sum", "scale"]
    inputs: Runs
    outputs: Runs
    stack: Runs
    on_data: bool = True


class Reader:
    """Runs a jaxpr on `Value`s.

    Attributes:
        uses: Those of each weight, in order.
        followed: The weights whose products feed a later product.
        lost: Those that went where their axes cannot be followed.
    """

    def __init__(self) -> None:
        self.uses: dict[int, list[Use]] = defaultdict(list)
        self.followed: set[int] = set()
        self.lost: set[int] = set()

    def run(self, jaxpr: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip(jaxpr.invars, arguments, strict=True))

        def read(variables: Sequence[Any]) -> list[Value]:
            return [
                Value() if isinstance(x, Constant) else values.get(x, Value()) for x in variables
            ]

        for equation in (each for each in jaxpr.eqns if each.outvars):
            results = self._equation(equation, read(equation.invars))
            values.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _equation(self, equation: Any, operands: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if name == "scan":
            return self._scan(params, operands)
        if name == "while":
            body = operands[params["cond_nconsts"] :]
            return self._loop(params["body_jaxpr"], body, params["body_nconsts"], len(body))
        if name == "cond":
            results = [self.run(branch, operands[1:]) for branch in params["branches"]]
            return [_joined(each) for each in zip(*results, strict=True)]
        for inner in jaxprs_in_params(params):
            if _ranks(inner) == _ranks(equation) and "scatter" not in name:  # A plain call.
                return self.run(inner, operands)
        joined = _joined(operands)
        if name in ("dot_general", "conv_general_dilated"):
            return [self._product(equation, operands)]
        is_test = name == "eq" and "int" in equation.invars[0].aval.dtype.name
        rest = [x for x, v in zip(operands, equation.invars, strict=True) if _shape(v)]
        rest = rest[:1] if name in ("gather", "dynamic_slice") else rest
        stays = name in _KEEPS_ONE_HOT and bool(rest) and all(x.one_hot for x in rest)
        views = tuple(self._views(equation, operands))
        return [
            joined._replace(
                views=tuple(view for view in views if len(view.axes) == len(_shape(result))),
                one_hot=is_test or stays,
            )
            for result in equation.outvars
        ]

    def _scan(self, params: dict[str, Any], operands: list[Value]) -> list[Value]:
        first, last, _ = accumulate(map(len, params["ft_in"].unpack()))
        sliced = [
            x._replace(views=tuple(v.one_layer([0]).moved(v.others([0])) for v in x.views))
            for x in operands[last:]
        ]
        results = self._loop(params["jaxpr"], operands[:last] + sliced, first, last)
        return results[: last - first] + [x._replace(views=()) for x in results[last - first :]]

    def _loop(self, body: Any, operands: list[Value], first: int, last: int) -> list[Value]:
        """Twice, so that the second pass sees what the first has carried."""
        results = self.run(body, operands)
        carried = [
            new._replace(views=old.views if old.views == new.views else ())
            for old, new in zip(operands[first:last], results, strict=False)
        ]
        return self.run(body, operands[:first] + carried + operands[last:])

    def _product(self, equation: Any, operands: list[Value]) -> Value:
        joined, numbers = _joined(operands), equation.params["dimension_numbers"]
        result = Value(data=joined.data, latest=joined.latest)
        weighted = [side for side, operand in enumerate(operands) if operand.views]
        is_dot = equation.primitive.name == "dot_general"
        if len(weighted) != 1 or not (is_dot or weighted == [1]):
            self.lost.update(view.leaf for view in joined.views)
            return result
        side = weighted[0]
        other, matrices = operands[1 - side], set()
        for view in operands[side].views:
            if is_dot:
                summed, batch = sorted(numbers[0][side]), numbers[1][side]
                inputs = tuple(sorted(view.over(summed), reverse=True))
                outputs = tuple(sorted(view.over(view.others([*summed, *batch])), reverse=True))
            else:
                out, channels, *window = numbers.rhs_spec
                inputs, outputs, batch = view.over([*window, channels]), view.over([out]), ()
            stack = view.stack + view.over(batch)
            kind: Any = "lookup" if other.one_hot else "product"
            kind = "scale" if is_dot and not numbers[0][side] else kind
            self.uses[view.leaf].append(Use(kind, inputs, outputs, stack, other.data))
            if kind != "scale":
                matrices.add(view.leaf)
        if matrices:
            self.followed |= joined.latest
        return result._replace(latest=frozenset(matrices) or joined.latest)

    def _views(self, equation: Any, operands: list[Value]) -> Iterator[View]:
        """The weights that the result is still made of. Those that meet the batch are used."""
        name = equation.primitive.name
        on_data = any(operand.data for operand in operands)
        is_indexed = name in ("gather", "dynamic_slice", "pad")
        for variable, operand in zip(
            equation.invars[: 1 if is_indexed else None], operands, strict=False
        ):
            for view in operand.views:
                before, after = _shape(variable), _shape(equation.outvars[0])
                moved = None
                if name in ("gather", "dynamic_slice"):
                    moved = self._indexed(equation, view, on_data)
                elif name in _MOVES and not on_data:
                    moved = _moved(equation, view, before, after)
                elif len(before) not in (0, len(after)) or name.startswith(_MIXES):
                    self.lost.update([view.leaf] * (not name.startswith("reduce_")))
                elif on_data:
                    kind: Any = "sum" if name in ("add", "sub", "concatenate") else "scale"
                    self.uses[view.leaf].append(
                        Use(kind, (), view.over(view.others([])), view.stack)
                    )
                elif before == after and not view.repeated:
                    moved = view
                if moved:
                    yield moved

    def _indexed(self, equation: Any, view: View, on_data: bool) -> View | None:
        sizes, before = equation.params["slice_sizes"], equation.invars[0].aval.shape
        after = equation.outvars[0].aval.shape
        picked = [axis for axis, size in enumerate(sizes) if size == 1 < before[axis]]
        rest = view.others(picked)
        is_lookup = picked and (on_data or prod(after) > prod(sizes))
        if is_lookup and len(view.over(rest)) < 2:
            self.uses[view.leaf].append(
                Use("lookup", view.over(picked), view.over(rest), view.stack)
            )
            return None
        view = view.one_layer(picked)  # Of a stack of layers or of experts.
        if numbers := equation.params.get("dimension_numbers"):
            kept = view.others([*numbers.collapsed_slice_dims, *numbers.operand_batching_dims])
            sources = dict(zip(numbers.offset_dims, kept, strict=True))
            return view.moved(map(sources.get, range(len(after))))
        return view


def _moved(equation: Any, view: View, before: Sequence[int], after: Sequence[int]) -> View | None:
    name, params = equation.primitive.name, equation.params
    if name == "transpose":
        return view.moved(params["permutation"])
    if name == "broadcast_in_dim":
        sources = {new: old for old, new in enumerate(params["broadcast_dimensions"])}
        moved = view.moved(map(sources.get, range(len(after))))
        return moved._replace(repeated=view.repeated or prod(after) > prod(before))
    if name in ("reshape", "squeeze"):
        if order := params.get("dimensions") if name == "reshape" else None:
            view, before = view.moved(order), [before[axis] for axis in order]
        return view.reshaped(before, after)
    if name == "unstack":
        return view.one_layer([params["axis"]]).moved(view.others([params["axis"]]))
    if name == "stack":
        axes = range(len(before))
        return view.moved([*axes[: params["axis"]], None, *axes[params["axis"] :]])
    return view.one_layer([axis for axis, length in enumerate(after) if length == 1 < before[axis]])


def _shape(variable: Any) -> tuple[int, ...]:
    return getattr(variable.aval, "shape", ())


def _ranks(function: Any) -> list[list[int]]:
    return [[len(_shape(each)) for each in side] for side in (function.invars, function.outvars)]


def _joined(values: Sequence[Value]) -> Value:
    return Value(
        tuple(dict.fromkeys(view for value in values for view in value.views)),
        any(value.data for value in values),
        all(value.one_hot for value in values),
        frozenset().union(*(value.latest for value in values)),
    )
