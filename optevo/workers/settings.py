"""A config as a run stores it: resolved, so that it needs no file and no later built-in."""

from collections.abc import Mapping

from optevo.configs.loading import checked
from optevo.configs.schema import Config
from optevo.dsl.library import load_program
from optevo.dsl.parsing.parser import parse
from optevo.dsl.program import Program
from optevo.errors import InputError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.named import TaskSet
from optevo.store.database import Store

BASELINE = "adamw"


def resolve(
    config: Config, tasks: TaskSet, recorded: Mapping[str, TaskFacts] | None = None
) -> Config:
    """With the text of every program in `programs`, and every task under its own name.

    For a config that came from a run folder, `recorded` is that run's tasks. Nothing is then run
    or downloaded on the config's word.
    """

    def name_of(task: str) -> str:
        if recorded is not None and task not in tasks:
            tasks.get(task, recorded.get(task))  # Which refuses it.
        return tasks.add(task)

    table = config.model_dump()
    search, rungs = table["search"], table["funnel"]["rungs"].values()
    for section, key in [
        *((search, key) for key in ("tasks", "guard_tasks", "final_tasks")),
        *((r, "tasks") for r in rungs),
    ]:
        section[key] = list(dict.fromkeys(map(name_of, section[key])))
    for sweep in table["sweeps"]:
        sweep["task"] = name_of(sweep["task"])
    names = [BASELINE, *config.search.warm_start, *config.funnel.references]
    names += [name for sweep in config.sweeps for name in sweep.programs]
    # A stored run keeps the baseline that it began with, whatever later releases make of it.
    is_given = recorded is None and BASELINE in config.programs
    if is_given and program(config, BASELINE) != load_program(BASELINE):
        raise InputError(f"programs.{BASELINE}: the baseline cannot be replaced; use another name")
    sources = {name: str(load_program(name)) for name in names if name not in config.programs}
    table["programs"] = {name: str(program(config, name)) for name in config.programs} | sources
    return checked(table, "config")


def task_names(config: Config) -> set[str]:
    on_rungs = [task for rung in config.funnel.rungs.values() for task in rung.tasks]
    swept = [sweep.task for sweep in config.sweeps]
    return {*config.search.all_tasks, *on_rungs, *swept}


def program(config: Config, name: str) -> Program:
    if name not in config.programs:
        raise InputError(f"the run's store is damaged: its config lacks the program {name!r}")
    return parse(config.programs[name], name)


def stored_config(store: Store) -> Config:
    return checked(store.get("config", dict), f"{store.folder}: the stored config")
