"""From the name of an outside optimizer, which a user has just given, to a contestant."""

import inspect
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from optevo.dsl.program import LR
from optevo.errors import NO_TORCH, InputError, unknown
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.named import TaskSet
from optevo.proxy_tasks.user_code import blaming, running_file
from optevo.training.code_digest import code_digest
from optevo.training.outside import OutsideContestant, parts_of
from optevo.training.torch_backend.muon import torch_muon

_RATES = "lr", "learning_rate"
_REAL = "weight_decay", "momentum"
_LIBRARIES = {"jax": "JAX", "torch": "PyTorch"}
_USUAL_RATE = 1e-3


def add_outside(named: TaskSet, given: str | Callable[..., Any]) -> OutsideContestant:
    """Load it, and note that the user has named it."""
    for each in named.optimizers.values():
        if each.origin == given:
            return each  # type: ignore[no-any-return]
    found = load_outside(given)
    named.optimizers[found.spec, found.code] = found
    return found


def admitted(
    stored: OutsideContestant, named: TaskSet, tasks: Sequence[TaskFacts], *, changed: bool = False
) -> OutsideContestant:
    """What the user has named that is `stored`, or if it may have `changed`, that was it."""
    alike = {
        x.code: x
        for x in named.optimizers.values()
        if stored.spec == x.spec or stored.code == x.code
    }
    if not alike:
        raise InputError(
            f"this run uses the optimizer {stored.spec!r}. Code is run only if you name it: pass "
            f"--optimizer {shlex.quote(stored.spec)}, or optimizers=[...] in Python"
        )
    if stored.code not in alike and not changed:
        raise InputError(
            f"the code or the version of {stored.spec} changed since this run recorded it; "
            "restore it, or start a new run"
        )
    for task in tasks:
        check_fit(stored, task.library, task.name)
    return alike.get(stored.code) or next(iter(alike.values()))  # type: ignore[no-any-return]


def check_fit(contestant: OutsideContestant, library: str, task: str) -> None:
    if contestant.library != library:
        own, other = (_LIBRARIES[each] for each in (contestant.library, library))
        raise InputError(
            f"{contestant.spec} is an optimizer for {own}, and task {task!r} is trained by "
            f"{other}; a program runs in both"
        )


def load_outside(given: str | Callable[..., Any]) -> OutsideContestant:
    """`module:name`, `file.py:name`, or the class or function itself."""
    make = _found(given) if isinstance(given, str) else given
    inner, fixed = (make.func, make.keywords) if isinstance(make, partial) else (make, {})
    spec = given if isinstance(given, str) else _public_name(inner)
    source, _, name = spec.rpartition(":")
    call = name if source.endswith(".py") or source == "__main__" else f"{source}.{name}"
    if isinstance(given, str) and not hasattr(make, "__name__"):
        fixed = {}  # The name already stands for the options.
    torch = sys.modules.get("torch")
    if torch and inner is torch.optim.Muon:
        fixed = getattr(make, "keywords", {})
        make, call = partial(torch_muon, **fixed), "optevo.torch_muon"
    if not callable(make):
        raise InputError(
            f"{spec}: expected a class or a function that makes an optimizer from a learning "
            f"rate, not a {type(make).__name__}"
        )
    parameters = _parameters(make)
    first = next(iter(parameters), "")
    if not (rate := next((each for each in _RATES if each in parameters), None)):
        raise InputError(f"{spec} has no parameter lr or learning_rate, so it cannot be tuned")
    numbers = {name: x.default for name, x in parameters.items() if _is_tunable(x)}
    others = "".join(f", {k}={x!r}" for k, x in fixed.items() if k not in numbers)
    found = {LR: numbers.pop(rate, None) or _USUAL_RATE} | parts_of(numbers)
    settings = {name: float(value) for name, value in found.items()}
    is_class = torch and inspect.isclass(inner) and issubclass(inner, torch.optim.Optimizer)
    # An optax optimizer needs nothing before its rate.
    takes_weights = first != rate and parameters[first].default is inspect.Parameter.empty
    library: Any = "torch" if is_class or takes_weights else "jax"
    stored = spec, library, code_digest(make), first, rate, call, re.sub(" at 0x\\w+", "", others)
    return OutsideContestant(
        *stored, settings, settings, spec, make, spec if given is spec else "python"
    )


def _public_name(make: Any) -> str:
    """By the outermost package that has it."""
    name, parts = getattr(make, "__name__", type(make).__name__), make.__module__.split(".")
    above = [".".join(parts[:n]) for n in range(1, len(parts))]
    found = (x for x in above if getattr(sys.modules.get(x), name, None) is make)
    return f"{next(found, make.__module__)}:{name}"


def _found(spec: str) -> Any:
    source, _, name = spec.rpartition(":")
    if source.endswith(".py"):
        with running_file(source, spec) as module:
            pass
    elif not find_spec(package := source.partition(".")[0]):
        cause = f"there is no run folder {source}, and no package {package} is installed"
        raise InputError(f"{spec}: {NO_TORCH if package == 'torch' else cause}")
    else:
        with blaming(spec):
            module = import_module(source)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InputError(f"{source}: {unknown('optimizer', name, dir(module))}") from None


def _parameters(make: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """A subclass that passes even its rate on has the parameters of its bases too."""
    found: dict[str, inspect.Parameter] = {}
    for each in make.__mro__[:-1] if inspect.isclass(make) else [make]:
        own = inspect.signature(each).parameters.values()
        named = [x for x in own if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        found |= {x.name: x for x in named if x.name not in found}
        if found.keys() & _RATES or len(named) == len(own):
            break
    return found


def _is_tunable(parameter: inspect.Parameter) -> bool:
    """A float, a whole number that stands for one, or a tuple of averages' rates."""
    default = parameter.default
    if isinstance(default, tuple):
        return bool(default) and all(type(x) is float and 0 <= x < 1 for x in default)
    is_real = parameter.annotation in (float, "float") or parameter.name in (*_RATES, *_REAL)
    if parameter.name == "dampening":  # It would only scale the rate.
        return False
    return (type(default) is float and abs(default) < 1e30) or (type(default) is int and is_real)
