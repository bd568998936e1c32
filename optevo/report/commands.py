"""The commands that output suggests, written so that they run when pasted."""

import shlex
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from optevo.configs.schema import Config
from optevo.proxy_tasks.named import OPTIMIZER

_IN_PYTHON = {"funnel": "run_funnel", "resume": "resume"}


def suggested(
    job: str, folder: Path | str, configs: Sequence[Config], origins: Mapping[str, str]
) -> str:
    """`funnel` or `resume` on a run, with the tasks and optimizers that must be named again."""
    used = {name for config in configs for name in config.task_names}
    tasks = dict.fromkeys(origin for name, origin in origins.items() if name in used)
    optimizers = [origin for name, origin in origins.items() if name.startswith(OPTIMIZER)]
    if "python" in (*tasks, *optimizers):
        needed = [name for name, each in (("tasks", tasks), ("optimizers", optimizers)) if each]
        arguments = ", ".join([repr(str(folder)), *(f"{name}=..." for name in needed)])
        return f"optevo.{_IN_PYTHON[job]}({arguments}) with your {' and '.join(needed)}"
    options = [*(("--task", x) for x in tasks), *(("--optimizer", x) for x in optimizers)]
    return command(job, str(folder), *chain(*options))


def command(job: str, path: str, *more: str) -> str:
    return shlex.join(["optevo", job, "./" * path.startswith("-") + path, *more])
