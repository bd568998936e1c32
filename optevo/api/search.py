"""A search as a whole job, and going on with one that has stopped."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from optevo.api.configuring import (
    IDLE_WITHOUT_WORKERS,
    combined,
    configure,
    named_by_user,
    refuse_idle,
    resolve,
)
from optevo.api.folders import reported, run_folder
from optevo.api.funnel import finalists, finish, offer_resume
from optevo.api.programs import Folder, Trainable, several
from optevo.api.run import Run
from optevo.configs.loading import ConfigLike
from optevo.configs.schema import Config
from optevo.errors import InputError
from optevo.funnel.history import latest
from optevo.funnel.ladder import begin, field_of, prepare
from optevo.proxy_tasks.named import TaskLike, TaskSet
from optevo.search.driver import check_search, evolve
from optevo.search.fitness import fitness_of
from optevo.search.objective import Objective
from optevo.search.space import is_wide
from optevo.store import children, database
from optevo.store.funnel_records import Entrant, FunnelRecord
from optevo.store.search_records import SearchRecord, Selection
from optevo.store.tables import RunRecord
from optevo.workers.lab import Lab
from optevo.workers.session import Where, session


def run_search(
    config: ConfigLike = "default",
    out: Folder | None = None,
    *,
    seed: int | None = None,
    minutes: float | None = None,
    programs: int | None = None,
    tasks: Sequence[TaskLike] | TaskLike = (),
    overrides: Mapping[str, Any] | None = None,
    funnel: bool = True,
    **where: Unpack[Where],
) -> Run:
    """Evolve optimizers, validate the finalists on the lower rungs, and write a report.

    Args:
        config: A preset's name, a TOML file, or a dictionary of the same form.
        out: A folder that does not yet hold a run. By default, a new one under `runs`.
        seed: In place of the config's.
        minutes: Of evolution. This and `programs` replace the config's whole budget.
        programs: How many children to propose.
        tasks: Search and validate on these in place of the config's.
        overrides: Values for dotted keys of the config.
        funnel: Whether to validate.
        where: `workers`, `address` and `progress`.

    Example:
        >>> run = optevo.run_search("smoke", "runs/new", programs=20, funnel=False, workers=0)
        >>> run.status()["proposed"]
        20
    """
    options = {"seed": seed, "budget.minutes": minutes, "budget.programs": programs}
    named, changes = TaskSet(), combined(overrides, options)
    refuse_idle(changes, IDLE_WITHOUT_WORKERS * (where.get("workers") == 0), "there are no workers")
    given = configure(config, changes, several(tasks), named)
    check_search(given.search)
    refuse_idle(
        changes, ["search.retune", "search.leaders"] * (not given.search.heat), "no race is run"
    )
    refuse_idle(
        changes,
        ["search.parts"] * (not given.search.mutations.get("borrow")),
        "nothing is borrowed",
    )
    with run_folder(out) as folder:
        database.refuse_existing(folder)
        resolved = resolve(given, named)
        opening = database.creating(folder, RunRecord(resolved), SearchRecord(validates=funnel))
        with session(resolved, named, opening, **where) as lab:
            lab.progress.say(f"writing to {folder}")
            _search(lab, resolved, validates=funnel)
    return reported(folder)


def resume(
    run: Folder,
    *,
    minutes: float | None = None,
    programs: int | None = None,
    tasks: Sequence[TaskLike] | TaskLike = (),
    optimizers: Sequence[Trainable] = (),
    funnel: bool | None = None,
    **where: Unpack[Where],
) -> Run:
    """Go on with a search or a funnel from where it stopped, and try what the machine lost again.

    Args:
        run: A run folder.
        minutes: A new budget, which counts from the start of the run.
        programs: Likewise.
        tasks: Any that the run uses and optevo does not ship, since a run folder holds no code.
        optimizers: Likewise any outside optimizers.
        funnel: Whether to validate. By default as before.
        where: `workers`, `address` and `progress`.

    Example:
        >>> optevo.resume("runs/first", programs=70, funnel=False, workers=0).status()["proposed"]
        70
    """
    folder = Run(run).folder
    database.refuse_busy(folder)
    with database.reading(folder) as store:
        stored, search, begun = store.run, store.one(SearchRecord), latest(store.all(FunnelRecord))
    budget = combined(None, {"budget.minutes": minutes, "budget.programs": programs})
    if not search and (not begun or budget or funnel is False):
        raise InputError(f"{run} holds no search; to go on, repeat the command that made it")
    config, named = configure(stored.config, budget), named_by_user((), optimizers)
    used = config.task_names | (begun.config.task_names if begun else set())
    if strays := {named.add(task) for task in several(tasks)} - used:
        raise InputError(
            f"{run} does not use the task {min(strays)!r}; its tasks are {sorted(used)}"
        )
    needs = begun.config if begun and not search else config
    with session(needs, named, database.writing(folder), **where) as lab:
        if search:
            # First, so that a missing or changed task is refused with the run as it was.
            lab.prepare([*config.search.all_tasks, *config.search.timed_on])
            search = search if funnel is None else replace(search, validates=funnel)
            lab.store.put(replace(lab.store.run, config=config))
            lab.store.put(search)
            _search(lab, config, None if funnel is False else begun, validates=search.validates)
        elif begun:
            finish(lab, begun)
    return reported(folder)


def _search(
    lab: Lab, config: Config, begun: FunnelRecord | None = None, *, validates: bool
) -> None:
    offer_resume(lab, begun.config if begun else config)
    pinned = field_of(config, [])
    if validates and not all(each.program for each in pinned):  # Now, and not after the search.
        prepare(lab, config, pinned, config.funnel.after_search)
    evolve(lab, config)
    proposed = children.totals(lab.store).proposed
    found = [each.finalists for each in lab.store.all(Selection) if each.proposed == proposed]
    if not begun or not any(set(each) <= set(begun.entrants) for each in found):
        if not validates:
            return
        entrants = field_of(config, finalists(lab, lab.store, config.finalists))
        begun = begin(lab, config, entrants, config.funnel.after_search)
    finish(lab, begun)
    _place_references(lab, config, begun)


def _place_references(lab: Lab, config: Config, funnel: FunnelRecord) -> None:
    """Put the references on the search's own scale of fitness, for the report's chart."""
    [search] = lab.store.all(SearchRecord)
    objective = Objective.of(config.search, lab.facts)
    for name in config.funnel.references:
        scores = [score for _, each in reversed(funnel.standings(name)) for score in each.scores]
        tuned = {x.task: rule for x in scores if (rule := Entrant(name, x.source).program)}
        if tuned and search.terms:
            work = fitness_of(tuned, search.terms, objective, is_wide(config.search))
            search.references[name] = lab.run(work, "references")
    lab.store.put(search)
