"""Loading a program and using it. Each function imports what it needs, so this loads at once."""

import os
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any

from optevo.dsl.library import BUILT_IN, load_program
from optevo.dsl.program import Program
from optevo.errors import InputError
from optevo.files import path_of

if TYPE_CHECKING:
    import optax
    import torch
    from matplotlib.figure import Figure

    from optevo.proxy_tasks.named import TaskLike, TaskSet
    from optevo.training.contestant import Contestant
    from optevo.training.result import Result

Folder = str | os.PathLike[str]
ProgramLike = Program | Folder
Trainable = ProgramLike | Callable[..., Any]
"""A program, or an outside optimizer: its name, its class or the function that makes it."""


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
    if names_outside(spec):
        raise InputError(
            f"{spec} is no file, and no program of a run. If it is an outside optimizer, it can "
            "only be trained: by eval, compare, funnel and sweep, or as a reference"
        )
    folder, colon, which = spec.rpartition(":")
    return Run(folder).program(which) if colon else load_program(spec)


def names_outside(given: Any) -> bool:
    """Whether it is a class or a function, or `module:name` or `file.py:name` and nothing else."""
    if not isinstance(given, str):
        return not isinstance(given, Program | os.PathLike) and (
            callable(given) or hasattr(given, "param_groups") or hasattr(given, "update")
        )
    from optevo.store.database import is_run

    source, _, name = given.rpartition(":")
    is_code = source.endswith(".py") or all(map(str.isidentifier, source.split(".")))
    if not is_code or not all(map(str.isidentifier, name.split("."))) or name == "best":
        return False
    return not (os.path.isfile(path_of(given)) or is_run(path_of(source)))  # noqa: PTH113


def contestant_of(given: Any, named: "TaskSet") -> "Contestant":
    from optevo.training.contestant import ProgramContestant
    from optevo.training.outside import OutsideContestant
    from optevo.training.outside_loading import add_outside

    if isinstance(given, OutsideContestant):
        return given
    return add_outside(named, given) if names_outside(given) else ProgramContestant(load(given))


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


def torch_optimizer(
    program: ProgramLike, params: Any = None, lr: Any = None, *, model: Any = None, **settings: Any
) -> "torch.optim.Optimizer":
    """A program as a PyTorch optimizer: the `Optimizer` of its export, without a file.

    Args:
        program: Anything that `load` takes.
        params: A `torch.nn.Module`, or parameters or groups of them. By default `model`.
        lr: By default, the program's own.
        model: The module that holds `params`, for a rule that depends on what each tensor is.
        settings: The program's named constants, and `weight_decay`, `total_steps`, `tensors`,
            `maximize`, and `betas` or `momentum`.

    Example:
        >>> import torch
        >>> model = torch.nn.Linear(2, 1)
        >>> optevo.torch_optimizer("lion", model, lr=0.5).param_groups[0]["betas"]
        (0.9, 0.99)
    """
    from optevo.dsl.export.in_memory import optimizer_of

    return optimizer_of(load(program), model if params is None else params, lr, model, settings)


def evaluate(programs: Iterable[Trainable], task: "TaskLike", seed: int = 0) -> "list[Result]":
    """Train each program as it is written, in this process. The task is compiled once.

    Args:
        programs: Anything that `load` takes, or outside optimizers such as `optax:lamb`.
        task: A `Task`, a built-in task's name or `file.py:name`.
        seed: For the weights and the batches.

    Example:
        >>> adamw, sgd = optevo.evaluate(["adamw", "sgd"], "mlp")
        >>> adamw.status, sgd.loss < 1
        ('ok', True)
    """
    if not isinstance(seed, Integral) or not 0 <= seed < 2**32:
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}")
    from optevo.proxy_tasks.named import TaskSet, load_task
    from optevo.training.backend import train
    from optevo.training.outside import OutsideContestant
    from optevo.training.outside_loading import check_fit
    from optevo.training.trial import Trial

    loaded = [contestant_of(program, TaskSet()) for program in several(programs)]
    built = load_task(task)
    for each in loaded:
        if isinstance(each, OutsideContestant):
            check_fit(each, built.backend, built.name)
    return [train(built, Trial(each, built.name, seed, built.steps)) for each in loaded]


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
    is_many = (
        isinstance(given, Iterable)
        and not isinstance(given, str | dict)
        and not hasattr(given, "_fields")
    )
    return list(given) if is_many else [given]
