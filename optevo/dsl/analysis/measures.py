"""What a program costs: its memory and its constants."""

from collections.abc import Sequence
from math import prod

from optevo.dsl.analysis.plan import plan
from optevo.dsl.analysis.prune import prune
from optevo.dsl.program import Program
from optevo.dsl.tensors import Tensor


def state_size(program: Program, tensors: Sequence[Tensor]) -> float:
    """Numbers of state for each weight, in a model with these tensors."""
    rule = plan(program)
    shapes = {name: rule.shapes[name] for name in rule.slots}
    held = sum(not shape for shape in shapes.values())
    for tensor, used in zip(tensors, rule.across(tensors)[1], strict=True):
        held += sum(prod(shapes[name].stored(tensor)) for name in used if shapes[name])
    return held / sum(tensor.size for tensor in tensors)


def numbers(program: Program) -> set[float]:
    """The distinct numbers in the live statements, other than 0, 1, 2 and their negatives."""
    operands = (x for statement in prune(program).statements for x in statement.operands)
    return {x for x in operands if isinstance(x, float) and abs(x) not in (0, 1, 2)}


def constant_count(program: Program) -> int:
    """How many numbers someone had to choose, besides the learning rate."""
    program = prune(program)
    return sum(program.reads(name) for name, _ in program.constants) + len(numbers(program))
