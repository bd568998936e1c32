"""How much arithmetic a task's training takes. It is read off the traced gradient, on no device."""

from math import prod
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from optevo.proxy_tasks.arguments import abstract_arguments
from optevo.proxy_tasks.task import AnyTask, Task, Tree

_ARITHMETIC = {"add", "add_any", "sub", "mul", "div", "neg", "max", "min", "square", "integer_pow"}
_ARITHMETIC |= {"abs", "select_n", "convert_element_type", "eq", "ne", "lt", "le", "gt", "ge"}


def training_flops(task: AnyTask) -> float:
    """Count the operations in one gradient, times the steps. The optimizer is left out.

    Products, convolutions, sums and element-wise arithmetic count. A `while_loop`, whose length is
    unknown, counts as one pass, and a `cond` as its dearest branch. Nothing is compiled, and only a
    `TorchTask` is run, for one gradient.

    Args:
        task: Any task.

    Example:
        >>> from optevo.proxy_tasks.builtin import build
        >>> f"{training_flops(build('lm-10x')):.1e}"
        '1.9e+10'
    """

    if not isinstance(task, Task):
        from optevo.proxy_tasks.torch_trace import torch_flops

        return torch_flops(task)

    def gradient(parameters: Tree, state: Tree, batch: Tree, key: Any) -> Tree:
        differentiate = jax.value_and_grad(task.loss_and_state, has_aux=True)
        return differentiate(parameters, state, batch, key, training=True)

    return float(task.steps * _flops(jax.make_jaxpr(gradient)(*abstract_arguments(task)).jaxpr))


def _flops(jaxpr: Jaxpr) -> int:
    return sum(map(_of_equation, jaxpr.eqns))


def _of_equation(equation: Any) -> int:
    name, params = equation.primitive.name, equation.params
    shapes = [each.aval.shape for each in equation.invars if hasattr(each.aval, "shape")]
    if name.startswith("scatter"):
        return prod(shapes[-1])
    if inner := list(map(_flops, jaxprs_in_params(params))):
        return max(inner) if name == "cond" else sum(inner) * int(params.get("length", 1))
    if name.startswith(("reduce_", "cum")):
        return prod(shapes[0])
    if name in _ARITHMETIC:
        return _size(equation)
    if name == "dot_general":
        (summed, _), _ = params["dimension_numbers"]
        return 2 * _size(equation) * prod(shapes[0][axis] for axis in summed)
    if name == "conv_general_dilated":
        taps = prod(shapes[1]) // shapes[1][params["dimension_numbers"].rhs_spec[0]]
        # The gradient of a stride spreads its operand out with zeros, which are never multiplied.
        return 2 * _size(equation) * int(taps) // int(prod(params["lhs_dilation"]))
    return 0


def _size(equation: Any) -> int:
    return int(prod(equation.outvars[0].aval.shape))
