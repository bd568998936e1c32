"""Validation as a whole job: from runs and programs to a finished funnel."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from optevo.api.configuring import (
    IDLE_WITHOUT_WORKERS,
    combined,
    configure,
    entrant_of,
    named_by_user,
    refuse_idle,
    resolve,
)
from optevo.api.folders import reported, run_folder
from optevo.api.programs import Folder, Trainable, names_outside, several
from optevo.api.run import Run
from optevo.configs.loading import ConfigLike
from optevo.configs.schema import Config, Finalists
from optevo.dsl.parsing.parser import restore
from optevo.errors import InputError
from optevo.files import path_of
from optevo.funnel.history import has_plan
from optevo.funnel.ladder import begin, climb, field_of
from optevo.proxy_tasks.named import TaskLike, TaskSet, is_shipped
from optevo.report.commands import suggested
from optevo.search.finalists import larger_tasks, select
from optevo.search.space import is_wide
from optevo.store import children, database
from optevo.store.funnel_records import Entrant, FunnelRecord
from optevo.store.search_records import Selection
from optevo.store.tables import Store
from optevo.studies.sweeps import run_sweep
from optevo.training.outside_loading import add_outside
from optevo.training.procedure import each_of
from optevo.workers.lab import Lab
from optevo.workers.session import Where, new_or_existing, session


def run_funnel(
    sources: Iterable[Trainable] | Trainable = (),
    out: Folder | None = None,
    *,
    config: ConfigLike | None = None,
    up_to: float | None = None,
    seed: int | None = None,
    tasks: Sequence[TaskLike] | TaskLike = (),
    optimizers: Sequence[Trainable] = (),
    overrides: Mapping[str, Any] | None = None,
    **where: Unpack[Where],
) -> Run:
    """Validate programs, and the finalists of runs, on ever larger tasks.

    Args:
        sources: Runs, programs and outside optimizers.
        out: By default the first run among `sources`, or else a new folder under `runs`.
        config: By default that run's own, or else the default preset.
        up_to: The scale of the last rung.
        seed: In place of the config's.
        tasks: Validate on these and their larger versions, in place of the config's rungs.
        optimizers: Any outside optimizers that the run uses, since a run folder imports nothing.
        overrides: Values for dotted keys of the config.
        where: `workers`, `address` and `progress`.

    Example:
        >>> run = optevo.run_funnel("sgd", "runs/sgd", config="smoke", up_to=1, workers=0)
        >>> run.funnel.rungs[-1].standing("sgd").effect.verdict
        'worse'
    """
    listed, named = several(sources), named_by_user((), optimizers)
    runs = [Run(each) for each in listed if _is_run(each)]
    entered = [entrant_of(each, named) for each in listed if not _is_run(each)]
    if not listed and not config:
        raise InputError("name a run or some programs to validate")
    changes = combined(overrides, {"seed": seed, "funnel.up_to": up_to})
    refuse_idle(changes, ["budget", "search", "funnel.after_search"], "a funnel does not search")
    refuse_idle(changes, IDLE_WITHOUT_WORKERS * (where.get("workers") == 0), "there are no workers")
    if not any(run.totals.proposed for run in runs):
        refuse_idle(changes, ["finalists"], "no search is among the sources")
    if runs and not config:
        resolved = _continued(runs[0], several(tasks), named, changes)
    else:
        resolved = resolve(configure(config or "default", changes, several(tasks), named), named)
    with run_folder(out or (runs[0].folder if runs else None)) as folder:
        is_other = database.is_run(folder) and not any(r.folder.samefile(folder) for r in runs)
        if is_other and Run(folder).searches:
            raise _taken(folder)
        with session(resolved, named, new_or_existing(folder, resolved), **where) as lab:
            lab.progress.say(f"writing to {folder}")
            found = [each for run in runs for each in _entrants_of(run, lab, resolved.finalists)]
            entrants, earlier = field_of(resolved, found + entered), lab.store.all(FunnelRecord)
            if is_other and earlier and not any(has_plan(e, resolved, entrants) for e in earlier):
                raise _taken(folder)
            finish(lab, begin(lab, resolved, entrants, resolved.funnel.up_to))
    return reported(folder)


def finish(lab: Lab, record: FunnelRecord) -> None:
    offer_resume(lab, record.config)
    climb(lab, record)
    for sweep in record.config.sweeps:
        run_sweep(lab, record.config, sweep)


def offer_resume(lab: Lab, config: Config) -> None:
    run = lab.store.run
    origins = run.origins | lab.tasks.origins
    again = suggested("resume", str(lab.store.folder), [run.config, config], origins)
    lab.progress.if_stopped = f"all that finished is saved; to go on: {again}"


def finalists(lab: Lab, searched: Store, settings: Finalists) -> list[Entrant]:
    """Simplified before the funnel, so that what is validated is what a user is given."""
    proposed = children.totals(searched).proposed
    for stored in searched.all(Selection):
        if (stored.proposed, stored.settings) == (proposed, settings):
            return stored.finalists
    config = searched.run.config.model_copy(update={"finalists": settings})
    search = config.search
    larger = larger_tasks(config)[0]
    lab.prepare([*search.all_tasks, *search.timed_on, *larger], searched.run.origins)
    selection = lab.run(select(searched, config, lab.facts), "finalists")
    if settings.simplify:
        from optevo.studies.simplification import simplify  # SymPy takes a second to load.

        rules = [restore(each.source, each.name) for each in selection.finalists]
        # A part may matter only on long runs, or on tasks that the search never saw.
        lengths = zip(search.tasks, cycle(search.lengths[: search.seeds]), strict=False)
        facts = lab.facts | {
            t: replace(lab.facts[t], steps=lab.facts[t].steps * n) for t, n in lengths
        }
        guards = [t for t in dict.fromkeys([*search.all_tasks, *larger]) if t not in search.tasks]
        judged = facts, search.tasks, config.seed, guards
        work = [simplify(rule, *judged, widest=is_wide(search)) for rule in rules]
        pairs = list(zip(selection.finalists, lab.run(each_of(work), "simplify"), strict=True))
        shorter = [replace(each, source=simple.source) for each, simple in pairs]
        steps = {each.name: simple for each, simple in pairs}
        selection = replace(selection, finalists=shorter, simplifications=steps)
    if searched is lab.store:
        lab.store.add(selection)
    return selection.finalists


def _continued(run: Run, tasks: list[TaskLike], named: TaskSet, changes: dict[str, Any]) -> Config:
    """The config of a run's funnel, in which only tasks that the user has just named are loaded.

    Naming the run's own tasks only supplies their code. Naming others replaces the rungs.
    """
    with database.reading(run.folder) as store:
        own = store.run
    stored = funnel.config if (funnel := run.funnel) else own.config
    names, used = [named.add(task) for task in tasks], stored.task_names | own.config.task_names
    replaces = any(is_shipped(name) or name not in used for name in names)
    given = configure(stored, changes, tasks if replaces else (), named)
    for task in given.task_names - stored.task_names:
        named.add(task)
    for name in filter(names_outside, {*given.program_names} - {*stored.program_names}):
        add_outside(named, name)
    return resolve(given, named, own.origins)


def _entrants_of(run: Run, lab: Lab, settings: Finalists) -> list[Entrant]:
    """A search's finalists, or the candidates of a run that is only a funnel."""
    if not run.totals.proposed:
        if not (record := run.funnel):
            raise InputError(f"{run} has no programs to validate")
        return [each for each in record.entrants if each.role == "candidate"]
    if lab.store.folder and run.folder.samefile(lab.store.folder):
        return finalists(lab, lab.store, settings)
    with database.reading(run.folder) as searched:
        found = finalists(lab, searched, settings)
    return [replace(each, name=f"{run}:{each.child}", child=None) for each in found]


def _taken(folder: Path) -> InputError:
    return InputError(f"{folder} already holds another run; choose another --out")


def _is_run(source: Any) -> bool:
    return isinstance(source, str | PathLike) and database.is_run(path_of(source))
