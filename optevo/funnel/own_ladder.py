"""A config's tasks and rungs, replaced by the tasks that a user names and larger forms of them."""

import math
from collections.abc import Sequence
from typing import Any

from optevo.configs.loading import load_config
from optevo.configs.schema import Config
from optevo.proxy_tasks.catalog import TASKS
from optevo.proxy_tasks.named import TaskLike, TaskSet


def on_tasks(config: Config, given: Sequence[TaskLike], tasks: TaskSet) -> Config:
    """Tasks that have no larger versions are trained 10 and 100 times longer instead."""
    if not given:
        return config
    names = list(dict.fromkeys(map(tasks.add, given)))
    levels = list(zip(*([name, *_larger(name, tasks)] for name in names), strict=False))
    rungs: dict[int, dict[str, object]] = {}
    for level in levels:
        scale = max(_scale(level[0], names[0], tasks), max(rungs, default=0) + 1)
        rungs[scale] = {"tasks": list(level)}
    if len(rungs) == 1:
        rungs |= {times: {"tasks": names, "stretch": times} for times in (10, 100)}
    second, planned = sorted(rungs)[1], config.funnel.ladder()
    like = {scale: rung.model_dump() for scale, rung in planned}
    overrides: dict[str, Any] = {
        "search.tasks": names,
        "search.final_tasks": [],
        "funnel.rungs": {
            str(scale): _with_enough_seeds(like.get(scale, {}), scale, len(names))
            | {"stretch": 1}
            | rung
            for scale, rung in rungs.items()
        },
    }
    for key in ("after_search", "up_to"):  # What reached the config's second rung reaches this one.
        if len(config.funnel.ladder(limit := getattr(config.funnel, key))) > 1:
            overrides[f"funnel.{key}"] = max(limit, second)
    top = overrides.get("funnel.up_to", config.funnel.up_to)
    overrides["search.timed_on"] = rungs[max(n for n in rungs if n <= max(top, 1))]["tasks"]
    if config.search.lengths != load_config().search.lengths:  # Then a user chose them.
        overrides["search.lengths"] = config.search.lengths
    return load_config(config, overrides)


def _with_enough_seeds(rung: dict[str, Any], scale: int, tasks: int) -> dict[str, Any]:
    """The default's few seeds decide little on fewer tasks. A number that a user chose stays."""
    default = load_config().funnel.rungs.get(str(scale))
    is_default = default and 1 < default.seeds == rung.get("seeds")
    return rung | {"seeds": max(rung["seeds"], 10 // tasks)} if is_default else rung


def _larger(name: str, tasks: TaskSet) -> list[str]:
    if name not in TASKS:
        return tasks.larger.get(name, [])
    family = name.partition("-")[0]
    kin = [each for each in TASKS.values() if each.name.startswith(f"{family}-")]
    return [each.name for each in kin if each.flops > TASKS[name].flops]


def _scale(name: str, first: str, tasks: TaskSet) -> int:
    if name == first:
        return 1
    if name in TASKS:
        return int(10 ** round(math.log10(TASKS[name].flops / TASKS[first].flops)))
    from optevo.proxy_tasks.flops import training_flops

    larger, smallest = (
        training_flops(task) for each in (name, first) if (task := tasks.get(each).task)
    )
    return round(float(f"{larger / max(smallest, 1):.2g}"))
