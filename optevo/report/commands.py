"""The commands that output suggests, written so that they run when pasted."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from optevo.configs.schema import Config

_IN_PYTHON = {"funnel": "run_funnel", "resume": "resume"}


def suggested(
    job: str, folder: Path | str, configs: Sequence[Config], origins: Mapping[str, str]
) -> str:
    """`funnel` or `resume` on a run, with the tasks of `configs` that must be named again."""
    used = {name for config in configs for name in config.task_names}
    tasks = dict.fromkeys(origin for name, origin in origins.items() if name in used)
    if "python" in tasks:
        return f"optevo.{_IN_PYTHON[job]}({str(folder)!r}, tasks=...) with your tasks"
    return command(job, str(folder), *(word for each in tasks for word in ("--task", each)))


def command(job: str, path: str, *more: str) -> str:
    return shlex.join(["optevo", job, "./" * path.startswith("-") + path, *more])
