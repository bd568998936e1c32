"""The whole jobs, as the commands and a user's own code call them."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from optevo.dsl.library import load_program
from optevo.dsl.program import Program
from optevo.proxy_tasks.result import Result
from optevo.proxy_tasks.task import Task

if TYPE_CHECKING:
    import optax

ProgramLike = Program | str | os.PathLike[str]


def load(program: ProgramLike) -> Program:
    """A program from a built-in name, a file, `RUN:ID` or `RUN:best`."""
    if isinstance(program, Program):
        return program
    return load_program(os.fspath(program))


def optimizer(
    program: ProgramLike, learning_rate: "optax.ScalarOrSchedule | None" = None, **constants: Any
) -> "optax.GradientTransformationExtraArgs":
    """A program as an optax transformation."""
    from optevo.dsl.transformation import optimizer

    return optimizer(load(program), learning_rate, **constants)


def evaluate(programs: Iterable[ProgramLike], task: Task | str, seed: int = 0) -> list[Result]:
    """Train each program as written."""
    from optevo.proxy_tasks.builtin import build
    from optevo.proxy_tasks.training import trainer

    built = build(task) if isinstance(task, str) else task
    return [trainer(built).train(load(program), seed) for program in programs]
