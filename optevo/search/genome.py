"""The frame `update = (direction + w * weight_decay) * lr` around the part that mutates.

Left within mutation's reach, `lr` gets reshaped to suit the proxies' short runs, and that gain
does not carry over. In the frame it also means to a user what it means in optax.
"""

from collections.abc import Mapping
from dataclasses import replace

from optevo.dsl.analysis.prune import prune
from optevo.dsl.program import LR, WEIGHT_DECAY, Operand, Program, Statement
from optevo.dsl.rewrite import inline_constants, needs_own_rate, over_rate, proportional, tidy
from optevo.training.setting import rounded


def framed(core: Program, lr: float, weight_decay: float) -> Program:
    fresh = core.fresh_names()
    decay, total = next(fresh), next(fresh)
    update = next(fresh) if "update" in (*core.inputs, *core.returns[1:]) else "update"
    statements = (
        Statement(decay, "multiply", (core.weights, WEIGHT_DECAY)),
        *core.statements,
        Statement(total, "add", (core.returns[0], decay)),
        Statement(update, "multiply", (total, LR)),
    )
    constants, returns = ((WEIGHT_DECAY, weight_decay),), (update, *core.returns[1:])
    return replace(core, lr=lr, constants=constants, statements=statements, returns=returns)


def core_of(genome: Program) -> Program:
    returns = (str(genome.statements[-2].operands[0]), *genome.returns[1:])
    return replace(genome, constants=(), statements=genome.statements[1:-2], returns=returns)


def decay_of(genome: Program) -> float:
    return genome.constants[0][1]


def with_rate(genome: Program, lr: float) -> Program:
    """With decay adjusted to shrink the weights as much."""
    if lr == genome.lr:
        return genome
    decay = rounded(decay_of(genome) * genome.lr / lr)
    return replace(genome, lr=lr, constants=((WEIGHT_DECAY, decay),))


def free_numbers(program: Program) -> list[float]:
    operands = (x for each in program.statements for x in each.operands)
    return sorted({x for x in operands if isinstance(x, float) and x not in (0, 1)})


def renumbered(program: Program, changes: Mapping[float, float]) -> Program:
    """With each of some numbers changed wherever it stands. A period stays a whole number."""
    periods = {each.operands[1] for each in program.statements if each.op == "remainder"}
    new: dict[Operand, Operand] = {
        old: max(2.0, float(round(x))) if old in periods else x for old, x in changes.items()
    }
    rows = (
        s._replace(operands=tuple(new.get(x, x) for x in s.operands)) for s in program.statements
    )
    return replace(program, statements=tuple(rows))


def from_tuned(program: Program, decay_per_step: float) -> Program:
    """The genome of a warm start, which comes tuned but for its decay."""
    if needs_own_rate(program):
        return _around_own_rate(program, rounded(decay_per_step / program.lr))
    if WEIGHT_DECAY in dict(program.constants):
        program = program.with_constants(**{WEIGHT_DECAY: 0.0})
    program = proportional(inline_constants(prune(program)))
    core = replace(program, statements=(Statement(LR, "identity", (1.0,)), *program.statements))
    return framed(_cleared(core), program.lr, rounded(decay_per_step / program.lr))


def _around_own_rate(program: Program, decay: float) -> Program:
    """The frame only undoes a division by `lr`. Any decay of the rule's own stays inside it."""
    if WEIGHT_DECAY in dict(program.constants) and prune(program).reads(WEIGHT_DECAY):
        program, decay = program.with_constants(**{WEIGHT_DECAY: decay}), 0.0
    return framed(_cleared(over_rate(inline_constants(prune(program)))), program.lr, decay)


def _cleared(core: Program) -> Program:
    core = tidy(core)
    while (shorter := tidy(replace(core, statements=tuple(map(_zeroed, core.statements))))) != core:
        core = shorter
    return core


def _zeroed(statement: Statement) -> Statement:
    """A product with zero or a sum with it as a plain copy, which clears the old decay away."""
    target, op, operands = statement
    if op not in ("multiply", "add") or 0.0 not in operands:
        return statement
    return Statement(target, "identity", (operands[operands[0] == 0] if op == "add" else 0.0,))
