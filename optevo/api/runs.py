"""The whole jobs, as the commands and a user's own code call them: search, resume and funnel."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Unpack

from optevo.api.programs import Folder, ProgramLike, load, several
from optevo.configs.loading import ConfigLike, load_config
from optevo.configs.schema import Config
from optevo.dsl.parsing.parser import parse
from optevo.dsl.program import Program
from optevo.errors import InputError, path_of
from optevo.funnel.finalists import Selection
from optevo.funnel.ladder import field_of, run_ladder, same_plan
from optevo.funnel.own_ladder import on_tasks
from optevo.funnel.record import Contestant, FunnelRecord
from optevo.funnel.validation import finalists
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.named import TaskLike, TaskSet, is_shipped
from optevo.report.run import Run
from optevo.search.baseline import fitness_of
from optevo.search.driver import check_search, evolve
from optevo.store import children
from optevo.store import database as store
from optevo.store.versions import changes
from optevo.workers.lab import Lab
from optevo.workers.session import Where, new_or_existing, session
from optevo.workers.settings import resolve, task_names

_RUNS = Path("runs")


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
    """
    given = configure(config, overrides, seed=seed, budget=_budget(minutes, programs))
    check_search(given.search)
    with _folder(out) as folder:
        store.refuse_existing(folder)
        named = TaskSet()
        resolved = resolve(_with_found(on_tasks(given, several(tasks), named)), named)
        opening = store.creating(folder, config=resolved.model_dump(), validates=funnel)
        with session(resolved, named, opening, **where) as lab:
            lab.progress.say(f"writing to {folder}")
            _search(lab, resolved)
    return _reported(folder)


def resume(
    run: Folder,
    *,
    minutes: float | None = None,
    programs: int | None = None,
    tasks: Sequence[TaskLike] | TaskLike = (),
    funnel: bool | None = None,
    **where: Unpack[Where],
) -> Run:
    """Go on with a search or a funnel from where it stopped.

    `minutes` and `programs` give a new budget, which counts from the start of the run. `tasks`
    must name any that the run uses and optevo does not ship, since a run folder holds no code.
    """
    opened = Run(run)
    store.refuse_busy(opened.folder)
    budget = _budget(minutes, programs)
    config, record = configure(opened.config, budget=budget), opened.funnel
    validated = opened.document("validates", bool)
    if validated is None and (not record or budget):
        raise InputError(f"{opened} holds no search; to go on, repeat the command that made it")
    named = TaskSet()
    used = task_names(config) | (
        task_names(record.checked_config(opened.folder)) if record else set()
    )
    if strays := {named.add(task) for task in several(tasks)} - used:
        raise InputError(
            f"{opened} does not use the task {min(strays)!r}; its tasks are {sorted(used)}"
        )
    with session(config, named, store.writing(opened.folder), **where) as lab:
        if validated is not None:
            # First, so that a missing or changed task is refused with the run as it was.
            lab.prepare(config.search.all_tasks)
            validates = validated if funnel is None else funnel
            lab.store.put(config=config.model_dump(), validates=validates)
            _search(lab, config, finish_funnel=funnel is not False)
        elif record:
            _finish_funnel(lab, record)
    return _reported(opened.folder)


def run_funnel(
    sources: Iterable[ProgramLike] | ProgramLike = (),
    out: Folder | None = None,
    *,
    config: ConfigLike | None = None,
    up_to: float | None = None,
    seed: int | None = None,
    tasks: Sequence[TaskLike] | TaskLike = (),
    overrides: Mapping[str, Any] | None = None,
    **where: Unpack[Where],
) -> Run:
    """Validate programs, and the finalists of runs, on ever larger tasks.

    Args:
        sources: Runs and programs.
        out: By default the first run among `sources`, or else a new folder under `runs`.
        config: By default that run's own, or else the default preset.
        up_to: The scale of the last rung.
    """
    listed = several(sources)
    runs = [Run(each) for each in listed if _is_run(each)]
    entered = [load(each) for each in listed if not _is_run(each)]
    if not listed and not config:
        raise InputError("name a run or some programs to validate")
    named, options = TaskSet(), {"seed": seed, "funnel.up_to": up_to}
    if runs and not config:
        resolved = _continued(runs[0], several(tasks), named, overrides, options)
    else:
        given = configure(config or "default", overrides, **options)
        resolved = resolve(_with_found(on_tasks(given, several(tasks), named)), named)
    with _folder(out or (runs[0].folder if runs else None)) as folder:
        is_other = store.is_run(folder) and not any(run.folder.samefile(folder) for run in runs)
        if is_other and Run(folder).document("validates", bool) is not None:
            raise _taken(folder)
        with session(resolved, named, new_or_existing(folder, resolved), **where) as lab:
            lab.progress.say(f"writing to {folder}")
            found = [each for run in runs for each in _finalists_of(run, lab)]
            contestants = field_of(resolved, found + list(map(Contestant.of, entered)))
            record = lab.store.get("funnel", FunnelRecord)
            planned = FunnelRecord(resolved.model_dump(), contestants, 0)
            if is_other and record and not same_plan(record, planned, lab.store.folder):
                raise _taken(folder)
            run_ladder(lab, resolved, contestants, resolved.funnel.up_to)
    return _reported(folder)


def configure(
    config: ConfigLike, overrides: Mapping[str, Any] | None = None, **options: Any
) -> Config:
    """A config with overrides, and then with those options that are not None."""
    chosen = {key: value for key, value in options.items() if value is not None}
    return load_config(config, {**(overrides or {}), **chosen})


def _with_found(config: Config) -> Config:
    """With the text of each warm start and reference, which may also be `RUN:ID` or `RUN:best`."""
    names = [*config.search.warm_start, *config.funnel.references]
    loaded = {name: str(load(name)) for name in names if name not in config.programs}
    return config.model_copy(update={"programs": config.programs | loaded})


def _continued(
    run: Run,
    tasks: list[TaskLike],
    named: TaskSet,
    overrides: Mapping[str, Any] | None,
    options: dict[str, Any],
) -> Config:
    """The config of a run's funnel, in which only tasks that the user has just named are loaded.

    Naming the run's own tasks only supplies their code. Naming others replaces the rungs.
    """
    earlier = run.funnel
    stored = earlier.checked_config(run.folder) if earlier else run.config
    given, used = configure(stored, overrides, **options), task_names(stored)
    for task in task_names(given) - used:
        named.add(task)
    names = [named.add(task) for task in tasks]
    if any(is_shipped(name) or name not in used | task_names(run.config) for name in names):
        given = on_tasks(given, tasks, named)
    return resolve(_with_found(given), named, run.document("tasks", dict[str, TaskFacts]) or {})


def _search(lab: Lab, config: Config, *, finish_funnel: bool = True) -> None:
    recorded, now = lab.store.get("versions", dict[str, str]), lab.versions()
    if not recorded:
        lab.store.put(versions=now)
    elif changed := changes(recorded, now):
        lab.progress.say(f"{'; '.join(changed)}: the run may not go on as it would have")
    evolve(lab, config)
    if finish_funnel and (begun := _funnel_begun(lab)):
        record = _finish_funnel(lab, begun)
    elif lab.store.get("validates", bool):
        contestants = field_of(config, finalists(lab, lab.store, config))
        record = run_ladder(lab, config, contestants, config.funnel.after_search)
    else:
        return
    _place_references(lab, config, record)


def _funnel_begun(lab: Lab) -> FunnelRecord | None:
    """The stored funnel, if it is of the finalists of the search as it now stands."""
    record, selection = lab.store.get("funnel", FunnelRecord), lab.store.get("selection", Selection)
    if not record or not selection or selection.proposed != children.totals(lab.store).proposed:
        return None
    return record if all(each in record.contestants for each in selection.finalists) else None


def _place_references(lab: Lab, config: Config, record: FunnelRecord) -> None:
    """Put the references on the search's own scale of fitness, for the report's chart."""
    found = lab.store.get("references", dict[str, float]) or {}
    for name in config.funnel.references:
        standings = [each for rung in reversed(record.rungs) if (each := rung.standing(name))]
        tuned = {s.task: parse(s.source, name) for each in standings for s in each.showings}
        if (fitness := lab.run(fitness_of(lab, config, tuned), "references")) is not None:
            found[name] = fitness
    lab.store.put(references=found)


def _finish_funnel(lab: Lab, record: FunnelRecord) -> FunnelRecord:
    return run_ladder(
        lab, record.checked_config(lab.store.folder), record.contestants, record.up_to
    )


def _finalists_of(run: Run, lab: Lab) -> list[Contestant]:
    """A search's finalists, or the candidates of a run that is only a funnel."""
    is_own = bool(lab.store.folder and run.folder.samefile(lab.store.folder))
    if not run.totals.proposed:
        if not (record := run.funnel):
            raise InputError(f"{run} has no programs to validate")
        return [each for each in record.contestants if each.role == "candidate"]
    if is_own:
        return finalists(lab, lab.store, run.config)
    with store.reading(run.folder) as searched:
        found = finalists(lab, searched, run.config)
    return [replace(each, name=f"{run}:{each.child}", child=None) for each in found]


def _taken(folder: Path) -> InputError:
    return InputError(f"{folder} already holds another run; choose another --out")


def _is_run(source: ProgramLike) -> bool:
    return not isinstance(source, Program) and store.is_run(path_of(source))


def _budget(minutes: float | None, programs: int | None) -> dict[str, Any] | None:
    return (
        None if minutes is None and programs is None else {"minutes": minutes, "programs": programs}
    )


@contextmanager
def _folder(out: Folder | None) -> Iterator[Path]:
    """`out`, or a new folder. That is made at once, so commands started together get one each."""
    if out:
        yield path_of(out)
        return
    try:
        _RUNS.mkdir(exist_ok=True)
        for number in count(1):
            with suppress(FileExistsError):
                (folder := _RUNS / f"run-{number}").mkdir()
                break
    except OSError as error:
        raise InputError(f"{_RUNS}: {error.strerror}; choose a folder with --out") from None
    try:
        yield folder
    finally:
        with suppress(OSError):  # Only if it is still empty.
            folder.rmdir()


def _reported(folder: Path) -> Run:
    run = Run(folder)
    try:
        from optevo.report.html import write_report

        write_report(run)
    except Exception as error:  # Whatever it was, the result is safe and must still be shown.
        logging.getLogger(__name__).warning("could not write the report: %s", error)
    return run
