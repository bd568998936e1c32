"""What is known of an expression, by which the PyTorch rule saves checks and copies."""

from optevo.dsl.execute import single
from optevo.dsl.export.expression import Choice, Expression, Value, is_number
from optevo.dsl.ops import OPS, Fact


def memory_of(value: Value) -> set[Value] | None:
    """The tensors with memory of their own that it may be, or None if it may be a view."""
    match value:
        case Expression(owned=True):
            return {value}
        case Expression(operands=(Choice() as choice,)):
            parts = [memory_of(side[choice.outcomes.index(value)]) for side in choice.sides]
            return None if None in parts else set[Value]().union(*filter(None, parts))
    return None


def may_be(value: Value, tensor: Expression) -> bool:
    """Whether it may share that tensor's memory."""
    if not isinstance(value, Expression) or value.owned or value.number:
        return False
    return value is tensor or any(may_be(each, tensor) for each in value.operands)


def complements(x: Value, y: Value) -> bool:
    """Whether `x` is `1 - y`."""
    if isinstance(x, Expression):
        return x.meaning == ("subtract", 1.0, y)
    return not isinstance(y, Expression) and x == single(1 - y)


def floor_of(tensor: Expression) -> Value | None:
    """A number that no element is below, if one is known."""
    match tensor.meaning:
        case ("add", x, y) if is_number(x) != is_number(y):
            inner, number = sorted((x, y), key=is_number)
            return number if floor_of(inner) == 0 else None
        case (str(op), *_) if op in OPS and Fact.NONNEGATIVE in OPS[op].facts:
            return 0.0
    return None


def fits_float32(number: Value) -> bool:
    """Whether it is a setting or a literal, but for its sign or a subtraction from 1."""
    if not isinstance(number, Expression):
        return abs(number) < 3.4e38
    match number.meaning:
        case ("negative", Expression() as x) | ("subtract", 1.0, Expression() as x):
            return not x.operands
    return not number.operands
