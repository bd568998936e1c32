"""Discover neural-network optimizers by evolving small programs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optevo.api import resume as resume
    from optevo.api import run_funnel as run_funnel
    from optevo.api import run_search as run_search
    from optevo.dsl.fingerprint import fingerprint as fingerprint
    from optevo.dsl.parser import parse as parse
    from optevo.dsl.program import Program as Program
    from optevo.errors import InputError as InputError
    from optevo.programs import evaluate as evaluate
    from optevo.programs import export as export
    from optevo.programs import landscape as landscape
    from optevo.programs import load as load
    from optevo.programs import optimizer as optimizer
    from optevo.proxy_tasks.result import Result as Result
    from optevo.proxy_tasks.task import Task as Task
    from optevo.report.notebook import show as show
    from optevo.report.run import Run as Run
    from optevo.studies import compare as compare
    from optevo.studies import replay as replay
    from optevo.studies import simplify as simplify
    from optevo.studies import sweep as sweep

# Imported on first use, so that a command or a worker loads only what it needs.
_HOMES = {
    "InputError": "errors",
    "Program": "dsl.program",
    "Result": "proxy_tasks.result",
    "Run": "report.run",
    "Task": "proxy_tasks.task",
    "compare": "studies",
    "evaluate": "programs",
    "export": "programs",
    "fingerprint": "dsl.fingerprint",
    "landscape": "programs",
    "load": "programs",
    "optimizer": "programs",
    "parse": "dsl.parser",
    "replay": "studies",
    "resume": "api",
    "run_funnel": "api",
    "run_search": "api",
    "show": "report.notebook",
    "simplify": "studies",
    "sweep": "studies",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'optevo' has no attribute {name!r}")
    return getattr(import_module(f"optevo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
