"""Discover neural-network optimizers by evolving small programs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optevo.api.funnel import run_funnel as run_funnel
    from optevo.api.models import eval_params as eval_params
    from optevo.api.models import tensors as tensors
    from optevo.api.notebook import show as show
    from optevo.api.programs import evaluate as evaluate
    from optevo.api.programs import export as export
    from optevo.api.programs import landscape as landscape
    from optevo.api.programs import load as load
    from optevo.api.programs import optimizer as optimizer
    from optevo.api.programs import torch_optimizer as torch_optimizer
    from optevo.api.run import Run as Run
    from optevo.api.search import resume as resume
    from optevo.api.search import run_search as run_search
    from optevo.api.studies import compare as compare
    from optevo.api.studies import replay as replay
    from optevo.api.studies import simplify as simplify
    from optevo.api.studies import sweep as sweep
    from optevo.dsl.analysis.fingerprint import fingerprint as fingerprint
    from optevo.dsl.parsing.parser import parse as parse
    from optevo.dsl.program import Program as Program
    from optevo.errors import InputError as InputError
    from optevo.errors import MachineError as MachineError
    from optevo.proxy_tasks.task import Task as Task
    from optevo.proxy_tasks.task import TorchTask as TorchTask
    from optevo.training.result import Result as Result
    from optevo.training.torch_backend.muon import torch_muon as torch_muon

# Imported on first use, so that a command or a worker loads only what it needs.
_HOMES = {
    "InputError": "errors",
    "MachineError": "errors",
    "Program": "dsl.program",
    "Result": "training.result",
    "Run": "api.run",
    "Task": "proxy_tasks.task",
    "TorchTask": "proxy_tasks.task",
    "compare": "api.studies",
    "eval_params": "api.models",
    "evaluate": "api.programs",
    "export": "api.programs",
    "fingerprint": "dsl.analysis.fingerprint",
    "landscape": "api.programs",
    "load": "api.programs",
    "optimizer": "api.programs",
    "parse": "dsl.parsing.parser",
    "replay": "api.studies",
    "resume": "api.search",
    "run_funnel": "api.funnel",
    "run_search": "api.search",
    "show": "api.notebook",
    "simplify": "api.studies",
    "sweep": "api.studies",
    "tensors": "api.models",
    "torch_muon": "training.torch_backend.muon",
    "torch_optimizer": "api.programs",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'optevo' has no attribute {name!r}")
    return getattr(import_module(f"optevo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
