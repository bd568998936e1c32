"""Programs as a search leaves them: with numbers for names, and statements that hardly matter."""

from dataclasses import replace
from random import Random

from optevo.dsl.program import Statement
from optevo.dsl.rewrite import inline_constants, single_assignment

# Each leaves a small value all but as it was, and none can be removed by algebra.
NEUTRAL = [
    ("tanh",),
    ("sin",),
    ("arctan",),
    ("arcsinh",),
    ("sinh",),
    ("minimum", 50.0),
    ("maximum", -50.0),
    ("clip_by_global_norm", 300.0),
]
DEAD = ["cos", "exp", "sign", "square"]


def padded(program, seed, count=3):
    """With `count` neutral ops on the gradient, the slots or the update, and as many dead ones."""
    random = Random(seed)
    program = single_assignment(inline_constants(program))
    for _ in range(count):
        value = random.choice([program.gradient, *program.returns])
        program = _wrapped(program, value, *random.choice(NEUTRAL))
        dead = Statement(next(program.fresh_names()), random.choice(DEAD), (value,))
        program = replace(program, statements=(*program.statements, dead))
    return replace(program, name="padded")


def _wrapped(program, value, op, *numbers):
    statements = list(program.statements)
    made = [index for index, each in enumerate(statements) if each.target == value]
    statements.insert(made[-1] + 1 if made else 0, Statement(value, op, (value, *numbers)))
    return replace(program, statements=tuple(statements))
