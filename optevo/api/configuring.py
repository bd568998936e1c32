"""From a config and a command's options to the config that a run stores.

Every option takes effect or is refused. A stored config needs no file and no later built-in.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from optevo.api.programs import contestant_of, load, names_outside, several
from optevo.configs.loading import ConfigLike, checked, load_config
from optevo.configs.schema import BASELINE, Config
from optevo.dsl.parsing.parser import parse
from optevo.errors import InputError
from optevo.funnel.own_ladder import on_tasks
from optevo.proxy_tasks.named import TaskLike, TaskSet
from optevo.store.funnel_records import Entrant
from optevo.training.contestant import ProgramContestant
from optevo.training.outside import is_outside
from optevo.training.outside_loading import add_outside

IDLE_WITHOUT_WORKERS = ["workers.cpus", "workers.job_timeout"]


def combined(overrides: Mapping[str, Any] | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides after those options that are not None, all by their dotted keys."""
    chosen = {key: value for key, value in options.items() if value is not None}
    for key, value in (overrides or {}).items():
        if chosen.get(key, value) != value:
            raise InputError(f"{key} is given twice, as {chosen[key]!r} and as {value!r}")
    if any(key.startswith("budget.") for key in chosen):  # An option replaces the whole budget.
        chosen = {"budget": {}} | chosen
    return chosen | dict(overrides or {})


def named_by_user(tasks: Iterable[TaskLike] = (), optimizers: Any = ()) -> TaskSet:
    named = TaskSet(tasks)
    for each in several(optimizers):
        if not names_outside(each):
            raise InputError(f"optimizer {each!r}: expected module:name or file.py:name")
        add_outside(named, each)
    return named


def entrant_of(given: Any, named: TaskSet) -> Entrant:
    found = contestant_of(given, named)
    return Entrant(
        found.name, str(found.rule) if isinstance(found, ProgramContestant) else found.identity
    )


def refuse_idle(keys: Iterable[str], idle: Collection[str], because: str) -> None:
    """`idle` names the keys and tables on which this command would not act."""
    for key in keys:
        if any(f"{key}.".startswith(f"{each}.") for each in idle):
            raise InputError(f"{key} would have no effect, since {because}")


def configure(
    config: ConfigLike,
    overrides: Mapping[str, Any] | None = None,
    tasks: Sequence[TaskLike] = (),
    named: TaskSet | None = None,
) -> Config:
    """A config on the user's `tasks` if there are any, and then with the overrides."""
    if not tasks:
        return load_config(config, overrides)
    refuse_idle(overrides or (), ["search.tasks"], "the named tasks take its place")
    return load_config(on_tasks(load_config(config), tasks, named or TaskSet()), overrides)


def resolve(config: Config, tasks: TaskSet, recorded: Mapping[str, str] | None = None) -> Config:
    """With the text of every program in `programs`, and every task under its own name.

    For a config that came from a run folder, `recorded` has the origins of that run's tasks.
    Nothing is then run or downloaded on the config's word.
    """

    def name_of(task: str) -> str:
        if recorded is not None and task not in tasks:
            tasks.get(task, recorded.get(task))  # Which refuses it.
        return tasks.add(task)

    table = config.model_dump()
    search, rungs = table["search"], table["funnel"]["rungs"].values()
    for section, key in [
        *((search, key) for key in ("tasks", "guard_tasks", "final_tasks", "timed_on")),
        *((r, "tasks") for r in rungs),
    ]:
        section[key] = list(dict.fromkeys(map(name_of, section[key])))
    for sweep in table["sweeps"]:
        sweep["task"] = name_of(sweep["task"])
    outside = {name: text for name, text in config.programs.items() if is_outside(text)}
    given = {n: parse(text, n) for n, text in config.programs.items() if n not in outside}
    for name in config.program_names:
        if name not in given | outside and names_outside(name) and name not in config.evolved_names:
            if recorded is None:
                add_outside(tasks, name)
            outside |= {x.spec: x.identity for x in tasks.optimizers.values() if x.spec == name}
    for name in outside.keys() & config.evolved_names:
        raise InputError(f"{name} is an outside optimizer, and a search can only evolve programs")
    # A stored run keeps the baseline that it began with, whatever later releases make of it.
    if recorded is None and given.get(BASELINE, load(BASELINE)) != load(BASELINE):
        raise InputError(f"programs.{BASELINE}: the baseline cannot be replaced; use another name")
    named = {name: load(name) for name in config.program_names if name not in given | outside}
    table["programs"] = {name: str(program) for name, program in (given | named).items()} | outside
    return checked(table, "config")
