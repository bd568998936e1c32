"""Small changes to a whole program: renaming, inlining constants, and knobs for a tuner."""

from collections.abc import Mapping
from dataclasses import replace

from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.analysis.prune import prune
from optevo.dsl.program import (
    EVAL_WEIGHTS,
    LR,
    WEIGHT_DECAY,
    Operand,
    Program,
    Statement,
    temporaries,
)
from optevo.errors import InputError

SCALE = "update_scale"
"""The constant by which a tuner multiplies an update that is not proportional to `lr`."""

_ARBITRARY = 0.6875


def single_assignment(program: Program) -> Program:
    """The same rule with every statement's target a new temporary, so no input is overwritten."""
    fresh = temporaries(program.inputs)
    current: dict[Operand, str] = {}
    statements = []
    for target, op, operands in program.statements:
        statements.append(Statement(next(fresh), op, tuple(current.get(x, x) for x in operands)))
        current[target] = statements[-1].target
    returns = tuple(current.get(name, name) for name in program.returns)
    return replace(program, statements=tuple(statements), returns=returns)


def tidy(program: Program) -> Program:
    """Pruned, without copies, and with values named after what they are returned as."""
    program = prune(_without_copies(single_assignment(prune(program))))
    last_read: dict[Operand, int] = dict.fromkeys(program.inputs, 0)
    for index, statement in enumerate(program.statements):
        last_read.update(dict.fromkeys(statement.operands, index))
    last_read.update(dict.fromkeys(program.returns, len(program.statements)))
    made_at = {statement.target: index for index, statement in enumerate(program.statements)}
    names: dict[Operand, Operand] = {}
    for name, value in zip(program.slots, program.returns[1:], strict=True):
        if made_at.get(value, -1) >= last_read[name]:
            names.setdefault(value, name)
    if program.returns[0] in made_at and "update" not in program.inputs:
        names.setdefault(program.returns[0], "update")
    return _substitute(program, names)


def inline_constants(program: Program) -> Program:
    """The same rule with the defaults of its named constants written out as numbers."""
    if not program.constants:
        return program
    return replace(_bind(program, dict(program.constants)), constants=())


def is_proportional(program: Program) -> bool:
    """Whether the update is provably `lr` times something in which `lr` has no part."""
    return fingerprint(program) == fingerprint(_times(_bind(program, {LR: 1.0}), LR))


def needs_own_rate(program: Program) -> bool:
    """Whether it has evaluation weights that go wrong unless it sees the rate that is applied."""
    has_them = EVAL_WEIGHTS in program.slots
    return has_them and prune(program).reads(LR) and not is_proportional(program)


def over_rate(program: Program) -> Program:
    """The rule with its update divided by `lr`."""
    return _then(single_assignment(program), "divide", LR)


def proportional(program: Program) -> Program:
    """The rule as it is at its peak rate, times `lr`, so that a schedule only scales its update.

    A rule that `needs_own_rate` has no such form, and stays as it is.
    """
    if is_proportional(program) or needs_own_rate(program):
        return program
    return replace(_times(_bind(program, {LR: program.lr}), LR), lr=1.0)


def scaled(program: Program, factor: float) -> Program:
    """The program with its update multiplied from outside, by way of `lr` where that is equal.

    Evaluation weights would not follow an outside factor, so a rule with them gets another `lr`.
    """
    if is_proportional(program) or needs_own_rate(program):
        return program.with_constants(lr=program.lr * factor)
    if SCALE in dict(program.constants) and not _scales_update(program):
        program = _bind(program, {SCALE: dict(program.constants)[SCALE]})
    if SCALE not in dict(program.constants) or not program.reads(SCALE):
        program = _times(_with_constant(program, SCALE, 1.0), SCALE)
    return program.with_constants(**{SCALE: dict(program.constants)[SCALE] * factor})


def with_weight_decay(program: Program) -> Program:
    """The program itself if it uses a `weight_decay`, or else with decoupled decay, set to 0."""
    if WEIGHT_DECAY in dict(program.constants) and prune(program).reads(WEIGHT_DECAY):
        return program
    # As (direction + w * weight_decay) * lr, a proportional update stays provably so.
    # A constant at 0 can hide a term without lr, which a user may yet turn on.
    zeros = {name: _ARBITRARY for name, value in program.constants if value == 0}
    factored = is_proportional(program) and is_proportional(program.with_constants(**zeros))
    program = _with_constant(_bind(program, {LR: 1.0}) if factored else program, WEIGHT_DECAY, 0.0)
    decay = next(program.fresh_names())
    statements = [
        *program.statements,
        Statement(decay, "multiply", (program.weights, WEIGHT_DECAY)),
    ]
    if not factored:
        statements.append(Statement(decay, "multiply", (decay, LR)))
    program = _then(replace(program, statements=tuple(statements)), "add", decay)
    return tidy(_then(program, "multiply", LR) if factored else program)


def _scales_update(program: Program) -> bool:
    """Whether `SCALE` still multiplies all of the update, which a later change may have ended."""
    outside = _then(program.with_constants(**{SCALE: 1.0}), "multiply", _ARBITRARY)
    return fingerprint(program.with_constants(**{SCALE: _ARBITRARY})) == fingerprint(outside)


def _times(program: Program, name: str) -> Program:
    """The update times the value that the input `name` comes in with."""
    return _then(single_assignment(program), "multiply", name)


def _then(program: Program, op: str, operand: Operand) -> Program:
    last = Statement(next(program.fresh_names()), op, (program.returns[0], operand))
    returns = (last.target, *program.returns[1:])
    return replace(program, statements=(*program.statements, last), returns=returns)


def _with_constant(program: Program, name: str, value: float) -> Program:
    program = single_assignment(program)
    if name in (program.weights, program.gradient, *program.slots):
        raise InputError(f"{program.name}: {name!r} can only be a constant; put it after '*'")
    return replace(program, constants=tuple({**dict(program.constants), name: value}.items()))


def _bind(program: Program, values: Mapping[str, float]) -> Program:
    """The program with numbers in place of the values that certain inputs come in with."""
    first = [Statement(name, "identity", (value,)) for name, value in values.items()]
    program = replace(program, statements=(*first, *program.statements))
    return _without_copies(single_assignment(program))


def _without_copies(program: Program) -> Program:
    """Of a program in single assignment: drop `x = y` and `x = y * 1`."""
    copies: dict[Operand, Operand] = {}
    kept = []
    for target, op, operands in program.statements:
        operands = tuple(copies.get(each, each) for each in operands)
        if op == "multiply" and 1.0 in operands:
            op, operands = "identity", (operands[operands[0] == 1.0],)
        # A returned number has to stay in a variable.
        if op == "identity" and (isinstance(operands[0], str) or target not in program.returns):
            copies[target] = operands[0]
        else:
            kept.append(Statement(target, op, operands))
    return _substitute(replace(program, statements=tuple(kept)), copies)


def _substitute(program: Program, names: Mapping[Operand, Operand]) -> Program:
    statements = tuple(
        Statement(str(names.get(target, target)), op, tuple(names.get(x, x) for x in operands))
        for target, op, operands in program.statements
    )
    returns = tuple(str(names.get(name, name)) for name in program.returns)
    return replace(program, statements=statements, returns=returns)
