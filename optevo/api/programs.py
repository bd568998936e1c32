"""Loading a program and using it. Each function imports what it needs, so this loads at once."""

import os
from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any

from optevo.dsl.library import BUILT_IN, load_program
from optevo.dsl.program import Program
from optevo.errors import InputError
from optevo.files import path_of

if TYPE_CHECKING:
    import optax
    from matplotlib.figure import Figure

    from optevo.proxy_tasks.named import TaskLike
    from optevo.training.result import Result

Folder = str | os.PathLike[str]
ProgramLike = Program | Folder


def load(program: ProgramLike) -> Program:
    """A program from a built-in name, a file, `RUN:ID` or `RUN:best`.

    Args:
        program: Any of those, or a `Program`, which is given back as it is.

    Example:
        >>> optevo.load("lion").slots
        ('m',)
    """
    if isinstance(program, Program):
        return program
    path, spec = path_of(program), os.fspath(program)
    if spec in BUILT_IN or os.path.isfile(path):  # noqa: PTH113 (which, unlike Path, never raises)
        return load_program(spec)
    from optevo.api.run import Run
    from optevo.store.database import is_run

    if is_run(path):
        raise InputError(f"{spec} is a run; name one of its programs, as in {spec}:best")
    folder, colon, which = spec.rpartition(":")
    return Run(folder).program(which) if colon else load_program(spec)


def optimizer(
    program: ProgramLike, learning_rate: "optax.ScalarOrSchedule | None" = None, **constants: Any
) -> "optax.GradientTransformationExtraArgs":
    """A program as an optax transformation.

    Args:
        program: Anything that `load` takes.
        learning_rate: A number or an optax schedule. By default, the program's own `lr`.
        constants: Values for the program's named constants. `weight_decay` is always allowed: a
            program that names none gets decoupled decay. `total_steps` is the run's length, which
            a program that reads `progress` needs. `tensors` corrects what `optevo.tensors(params)`
            shows, by path, as in `{"out": "head"}`.

    Example:
        >>> import jax.numpy as jnp
        >>> tx, params = optevo.optimizer("lion", 0.5, weight_decay=0), jnp.ones(2)
        >>> updates, state = tx.update(jnp.array([3.0, -0.1]), tx.init(params), params)
        >>> updates.tolist()
        [-0.5, 0.5]
    """
    from optevo.dsl.engines.transformation import optimizer

    return optimizer(load(program), learning_rate, **constants)


def evaluate(programs: Iterable[ProgramLike], task: "TaskLike", seed: int = 0) -> "list[Result]":
    """Train each program as it is written, in this process. The task is compiled once.

    Args:
        programs: Anything that `load` takes.
        task: A `Task`, a built-in task's name or `file.py:name`.
        seed: For the weights and the batches.

    Example:
        >>> adamw, sgd = optevo.evaluate(["adamw", "sgd"], "mlp")
        >>> adamw.status, sgd.loss < 1
        ('ok', True)
    """
    if not isinstance(seed, Integral) or not 0 <= seed < 2**32:
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}")
    loaded = [load(program) for program in several(programs)]
    from optevo.proxy_tasks.named import load_task

    built = load_task(task)
    from optevo.training.backend import train
    from optevo.training.contestant import ProgramContestant
    from optevo.training.trial import Trial

    trials = (Trial(ProgramContestant(each), built.name, seed, built.steps) for each in loaded)
    return [train(built, trial) for trial in trials]


def export(program: ProgramLike, to: str) -> str:
    """The text of a module that needs only the library `to` to train with a program.

    Args:
        program: Anything that `load` takes.
        to: `optax` or `torch`.

    Example:
        >>> "class Optimizer(" in optevo.export("lion", "torch")
        True
    """
    from optevo.dsl.export import export

    return export(load(program), to)


def landscape(
    programs: Iterable[ProgramLike], function: str = "himmelblau", **options: Any
) -> "Figure":
    """A matplotlib figure of the programs' paths on a 2-D test function.

    Args:
        programs: Anything that `load` takes.
        function: `matyas`, `himmelblau`, `rosenbrock`, `beale` or `saddle`.
        options: `start`, `steps`, `learning_rate` and `lbfgs`, as for `descend`.

    Example:
        >>> figure = optevo.landscape(["adam", "lion"], "rosenbrock", steps=50)
        >>> figure.axes[0].get_title("left")
        'Rosenbrock'
    """
    from optevo.report.landscape_plot import plot

    return plot(map(load, several(programs)), function, **options)


def several(given: Any) -> list[Any]:
    """One thing or many, as a list."""
    is_many = isinstance(given, Iterable) and not isinstance(given, str | dict)
    return list(given) if is_many else [given]
