"""The tasks that a job may use, by the names that its config and its store call them."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from weakref import WeakSet

import cloudpickle

from optevo.errors import InputError, unknown
from optevo.proxy_tasks.catalog import FULL_SIZE, TASKS
from optevo.proxy_tasks.task import Task

TaskLike = Task | str

_CHECKED = WeakSet[Task]()


class Named(NamedTuple):
    origin: str
    task: Task | None
    """None for a task whose data ships in the package, which each worker builds for itself."""


def load_task(task: TaskLike) -> Task:
    """A checked task from a built-in's name, `name@FOLDER`, `file.py:name` or the task itself."""
    if isinstance(task, str) and not _is_file(task):
        _check_name(task)
        from optevo.proxy_tasks.builtin import build

        return build(task)
    from optevo.proxy_tasks.finite import check_finite
    from optevo.proxy_tasks.own import check_task, load_task_file

    task = load_task_file(task) if isinstance(task, str) else task
    if not isinstance(task, Task):
        raise InputError(f"expected an optevo.Task or a task's name, not {type(task).__name__}")
    if task not in _CHECKED:
        check_task(task)
        check_finite(task)
        _CHECKED.add(task)
    return task


class TaskSet:
    """Code runs and data is fetched only through `add`, which is for what a user has just named."""

    def __init__(self, tasks: Iterable[TaskLike] = ()) -> None:
        self._named: dict[str, Named] = {}
        self._added: dict[TaskLike, str] = {}
        self.larger: dict[str, list[str]] = {}
        for task in tasks:
            self.add(task)

    def __contains__(self, task: TaskLike) -> bool:
        return task in self._added or task in self._named or is_shipped(task)

    def add(self, task: TaskLike, origin: str | None = None) -> str:
        """Take in a task and its larger versions, and return its name."""
        if isinstance(task, Task | str) and task in self:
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
        """How each task that a later command must name again was named."""
        return {name: each.origin for name, each in self._named.items()}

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


def pickled(task: Task) -> bytes:
    """With the code of the user's own modules inside, since a worker may not have their files."""
    from optevo.proxy_tasks.own import is_users_file

    own = [module for module in _modules() if any(map(is_users_file, _sources(module)))]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(task))
    except Exception as error:
        raise InputError(
            f"task {task.name!r} cannot be sent to workers ({error}); --workers 0 needs no sending"
        ) from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _modules() -> list[object]:
    loaded = list(sys.modules.items())
    return [m for name, m in loaded if type(m) is type(sys) and vars(m).get("__name__") == name]


def _sources(module: object) -> list[str]:
    """A module's Python file, or the folders of a package that has no `__init__.py`."""
    if file := vars(module).get("__file__"):
        return [str(file)] * str(file).endswith(".py")
    return [folder for folder in vars(module).get("__path__", ()) if Path(folder).is_dir()]


def _is_file(spec: str) -> bool:
    return ":" in spec and spec.partition("@")[0] not in FULL_SIZE


def _check_name(spec: str) -> None:
    if spec.endswith(".py"):
        raise InputError(f"task {spec}: name the task in that file too, as in {spec}:task")
    if (base := spec.partition("@")[0]) not in TASKS:
        raise InputError(unknown("task", base, TASKS))
