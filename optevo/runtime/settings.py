"""A config as a run stores it: resolved, so that it needs no file and no later built-in."""

from collections.abc import Mapping

from optevo.configs.loading import checked
from optevo.configs.schema import Config
from optevo.dsl.library import load_program
from optevo.dsl.parser import parse
from optevo.dsl.program import Program
from optevo.errors import InputError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.runtime.store import Store
from optevo.runtime.tasks import TaskSet

BASELINE = "adamw"


def resolve(
    config: Config, tasks: TaskSet, recorded: Mapping[str, TaskFacts] | None = None
) -> Config:
    """With the text of every program in `programs`, and every task under its own name.

    For a config that came from a run folder, `recorded` is that run's tasks. No file is then run
    on the config's word.
    """

    def name_of(task: str) -> str:
        if recorded is None:
            return tasks.add(task)
        tasks.get(task, recorded.get(task))
        return task

    table = config.model_dump()
    search, rungs = table["search"], table["funnel"]["rungs"].values()
    for section, key in [
        (search, "tasks"),
        (search, "final_tasks"),
        *((r, "tasks") for r in rungs),
    ]:
        section[key] = list(dict.fromkeys(map(name_of, section[key])))
    for sweep in table["sweeps"]:
        sweep["task"] = name_of(sweep["task"])
    names = [BASELINE, *config.search.warm_start, *config.funnel.references]
    names += [name for sweep in config.sweeps for name in sweep.programs]
    if BASELINE in config.programs and str(program(config, BASELINE)) != str(
        load_program(BASELINE)
    ):
        raise InputError(f"programs.{BASELINE}: the baseline cannot be replaced; use another name")
    sources = {name: str(load_program(name)) for name in names if name not in config.programs}
    table["programs"] = {name: str(program(config, name)) for name in config.programs} | sources
    return checked(table, "config")


def program(config: Config, name: str) -> Program:
    return parse(config.programs[name], name)


def stored_config(store: Store) -> Config:
    return checked(store.get("config", dict), f"{store.folder}: the stored config")
