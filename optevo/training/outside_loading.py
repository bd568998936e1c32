"""From the name of an outside optimizer, which a user has just given, to a contestant."""

import inspect
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from hashlib import sha256
from importlib import import_module, metadata
from importlib.util import find_spec
from types import CodeType, FunctionType
from typing import Any

from optevo.dsl.program import LR
from optevo.errors import NO_TORCH, InputError, unknown
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.named import TaskSet
from optevo.proxy_tasks.user_code import blaming, is_users_file, running_file
from optevo.training.outside import OutsideContestant, parts_of

_RATES = "lr", "learning_rate"
_REAL = "weight_decay", "momentum"
_FOR_TORCH = "params", "parameters", "param_groups", "model"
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
    alike = {code: x for (spec, code), x in named.optimizers.items() if spec == stored.spec}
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
    if isinstance(given, str):
        spec, make = given, _found(given)
    else:
        inner = getattr(given, "func", given)
        spec, make = f"{inner.__module__}:{getattr(inner, '__name__', type(inner).__name__)}", given
    source, _, name = spec.rpartition(":")
    call = name if source.endswith(".py") or source == "__main__" else f"{source}.{name}"
    torch = sys.modules.get("torch")
    if torch and make is torch.optim.Muon:
        from optevo.training.torch_backend.optimizers import muon_with_adamw as make

        call = f"{make.__module__}.{make.__name__}"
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
    found = {LR: numbers.pop(rate, None) or _USUAL_RATE} | parts_of(numbers)
    settings = {name: float(value) for name, value in found.items()}
    inner = getattr(make, "func", make)
    is_class = torch and inspect.isclass(inner) and issubclass(inner, torch.optim.Optimizer)
    library: Any = "torch" if is_class or first in _FOR_TORCH else "jax"
    code = sha256(repr(list(_code_of(make, set()))).encode()).hexdigest()[:16]
    stored, origin = (spec, library, code, first, rate, call), spec if given is spec else "python"
    return OutsideContestant(*stored, settings, settings, spec, make, origin)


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
    """A subclass that passes its keywords on has those of its bases too."""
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
    is_real = "float" in str(parameter.annotation) or parameter.name in (*_RATES, *_REAL)
    return (type(default) is float and abs(default) < 1e30) or (type(default) is int and is_real)


def _code_of(value: Any, seen: set[int]) -> Iterator[Any]:
    """What the user's part of it does, without line numbers, and versions for the rest."""
    if isinstance(value, int | float | str | bytes | None):
        yield value
        return
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: list[Any] = []
    if isinstance(value, tuple | list | dict):
        parts = [*value, *value.values()] if isinstance(value, dict) else [*value]
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_consts, value.co_names]
    elif isinstance(value, FunctionType | type) and (version := _version(value.__module__)):
        parts = [value.__qualname__, version, getattr(value, "__wrapped__", None)]
    elif isinstance(value, FunctionType):
        outer = inspect.getclosurevars(value)
        parts = [
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            *outer.nonlocals.values(),
            *outer.globals.values(),
        ]
        parts.append(getattr(value, "__wrapped__", None))
    elif isinstance(value, type):
        own = vars(value).items()
        parts = [*value.__bases__, *(x for name, x in own if callable(x) or name[:2] != "__")]
    elif isinstance(value, staticmethod | classmethod):
        parts = [value.__func__]
    for part in parts:
        yield from _code_of(part, seen)


def _version(module: str) -> str | None:
    """None for the user's own code."""
    package = sys.modules.get(module.partition(".")[0])
    if (
        package is None
        or module == "__main__"
        or is_users_file(getattr(package, "__file__", None) or "<frozen")
    ):
        return None
    try:
        return str(getattr(package, "__version__", None) or metadata.version(package.__name__))
    except metadata.PackageNotFoundError:
        return "unknown"
