"""The tasks that a job may use, by the names that its config and its store call them."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakSet

from optevo.errors import InputError, unknown
from optevo.proxy_tasks.catalog import FULL_SIZE, TASKS
from optevo.proxy_tasks.loading import check, load_task_file
from optevo.proxy_tasks.task import AnyTask

TaskLike = AnyTask | str

OPTIMIZER = "--optimizer "
"""Starts the key of an outside optimizer among the origins."""

_CHECKED = WeakSet[AnyTask]()


class Named(NamedTuple):
    origin: str
    task: AnyTask | None
    """None for a task whose data ships in the package, which each worker builds for itself."""


def load_task(task: TaskLike) -> AnyTask:
    """A checked task from a built-in's name, `name@FOLDER`, `file.py:name` or the task itself."""
    if isinstance(task, str) and not _is_file(task):
        _check_name(task)
        from optevo.proxy_tasks.builtin import build

        return build(task)
    task = load_task_file(task) if isinstance(task, str) else task
    if not isinstance(task, AnyTask):
        found = type(task).__name__
        raise InputError(f"expected an optevo.Task, a TorchTask or a task's name, not {found}")
    if task not in _CHECKED:
        check(task)
        _CHECKED.add(task)
    return task


class TaskSet:
    """Code runs and data is fetched only through `add`, which is for what a user has just named."""

    def __init__(self, tasks: Iterable[TaskLike] = ()) -> None:
        self._named: dict[str, Named] = {}
        self._added: dict[TaskLike, str] = {}
        self.larger: dict[str, list[str]] = {}
        self.optimizers: dict[tuple[str, str], Any] = {}
        """The outside contestants that were named, with their code, by spec and digest."""
        for task in tasks:
            self.add(task)

    def __contains__(self, task: TaskLike) -> bool:
        return task in self._added or task in self._named or is_shipped(task)

    def add(self, task: TaskLike, origin: str | None = None) -> str:
        """Take in a task and its larger versions, and return its name."""
        if isinstance(task, AnyTask | str) and task in self:
            return self._added.get(task, str(task))
        built = load_task(task)
        origin = origin or (task if isinstance(task, str) else "python")
        is_own = origin == "python" or _is_file(origin)
        name = f"own {built.name}" if is_own and built.name in TASKS else str(built.name)
        if name in self._named:
            raise InputError(f"two tasks are called {name!r}; give each a name of its own")
        self._named[name], self._added[task] = Named(origin, built), name
        self.larger[name] = [self.add(larger, origin) for larger in built.larger]
        return name

    @property
    def origins(self) -> dict[str, str]:
        """How each task or optimizer that a later command must name again was named."""
        found = {name: each.origin for name, each in self._named.items()}
        return found | {OPTIMIZER + spec: x.origin for (spec, _), x in self.optimizers.items()}

    def get(self, name: str, recorded: str | None = None) -> Named:
        if name in self:
            return self._named.get(name, Named(name, None))
        origin = f", from {recorded!r}" if recorded and recorded != name else ""
        what, how = (
            ("Data is downloaded or read", f"{name} or --task {name}@FOLDER")
            if name in FULL_SIZE
            else ("Code is run", "FILE.py:NAME")
        )
        raise InputError(
            f"this run uses the task {name!r}{origin}. {what} only if you name it: "
            f"pass --task {how}, or tasks=[...] in Python"
        )


def is_shipped(task: TaskLike) -> bool:
    return task in TASKS and task not in FULL_SIZE


def _is_file(spec: str) -> bool:
    return ":" in spec and spec.partition("@")[0] not in FULL_SIZE


def _check_name(spec: str) -> None:
    if spec.endswith(".py"):
        raise InputError(f"task {spec}: name the task in that file too, as in {spec}:task")
    if (base := spec.partition("@")[0]) not in TASKS:
        raise InputError(unknown("task", base, TASKS))
