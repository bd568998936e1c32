"""The whole jobs, as the commands and a user's own code call them: search, funnel and use."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from optevo.configs.loading import ConfigLike, checked, load_config
from optevo.configs.schema import Config
from optevo.dsl.library import BUILT_IN, load_program
from optevo.dsl.parser import parse
from optevo.dsl.program import Program
from optevo.errors import InputError
from optevo.funnel.finalists import Selection
from optevo.funnel.ladder import field_of, run_ladder, same_plan
from optevo.funnel.own_ladder import on_tasks
from optevo.funnel.record import Contestant, FunnelRecord
from optevo.funnel.validation import finalists
from optevo.proxy_tasks.facts import TaskFacts
from optevo.proxy_tasks.result import Result
from optevo.report.run import Run
from optevo.runtime import children, store
from optevo.runtime.lab import Lab
from optevo.runtime.session import Where, new_or_existing, session
from optevo.runtime.settings import resolve
from optevo.runtime.tasks import TaskLike, TaskSet, load_task
from optevo.runtime.versions import changes
from optevo.search.baseline import fitness_of
from optevo.search.driver import check_search, evolve

if TYPE_CHECKING:
    import optax
    from matplotlib.figure import Figure

Folder = str | os.PathLike[str]
ProgramLike = Program | Folder


def load(program: ProgramLike) -> Program:
    """A program from a built-in name, a file, `RUN:ID` or `RUN:best`."""
    if isinstance(program, Program):
        return program
    spec = os.fspath(program)
    path = Path(spec).expanduser()
    folder, colon, which = spec.rpartition(":")
    if colon and not os.path.isfile(path):  # noqa: PTH113 (which, unlike Path, never raises)
        return Run(folder).program(which)
    if store.is_run(path) and spec not in BUILT_IN:
        raise InputError(f"{spec} is a run; name one of its programs, as in {spec}:best")
    return load_program(spec)


def optimizer(
    program: ProgramLike, learning_rate: "optax.ScalarOrSchedule | None" = None, **constants: Any
) -> "optax.GradientTransformationExtraArgs":
    """A program as an optax transformation.

    Args:
        program: Anything that `load` takes.
        learning_rate: A number or an optax schedule. By default, the program's own `lr`.
        constants: Values for the program's named constants. `weight_decay` is always allowed: a
            program that names none gets decoupled decay.
    """
    from optevo.dsl.transformation import optimizer

    return optimizer(load(program), learning_rate, **constants)


def evaluate(programs: Iterable[ProgramLike], task: TaskLike, seed: int = 0) -> list[Result]:
    """Train each program as it is written, in this process. The task is compiled once."""
    if not isinstance(seed, Integral) or not 0 <= seed < 2**32:
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}")
    loaded = [load(program) for program in several(programs)]
    built = load_task(task)
    from optevo.proxy_tasks.training import trainer

    return [trainer(built).train(program, seed) for program in loaded]


def export(program: ProgramLike, to: str) -> str:
    """The text of a module that needs only the library `to`, which is "optax" or "torch"."""
    from optevo.dsl.export import export

    return export(load(program), to)


def landscape(
    programs: Iterable[ProgramLike], function: str = "himmelblau", **options: Any
) -> "Figure":
    """A matplotlib figure of the programs' paths on a 2-D test function."""
    from optevo.report.landscape_plot import plot

    return plot(map(load, several(programs)), function, **options)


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
    folder = Path(out).expanduser() if out else _new_folder()
    store.refuse_existing(folder)
    named = TaskSet()
    resolved = resolve(on_tasks(given, several(tasks), named), named)
    opening = store.creating(folder, config=resolved.model_dump(), validates=funnel)
    with session(resolved, named, opening, **where) as lab:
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
    must name any of your own that the run uses, since a run folder holds no code.
    """
    opened = Run(run)
    store.refuse_busy(opened.folder)
    config = configure(opened.config, budget=_budget(minutes, programs))
    is_search = opened.document("validates", bool) is not None
    if not is_search and (not opened.funnel or minutes or programs):
        raise InputError(f"{opened} holds no search; to go on, repeat the command that made it")
    named = TaskSet(several(tasks))
    with session(config, named, store.writing(opened.folder), **where) as lab:
        if is_search:
            lab.store.put(
                config=config.model_dump(), **{"validates": funnel} if funnel is not None else {}
            )
            _search(lab, config)
        elif record := opened.funnel:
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
    named = TaskSet(several(tasks))
    earlier = runs[0].funnel if runs else None
    base = config or (earlier.config if earlier else runs[0].config if runs else "default")
    given = configure(base, overrides, seed=seed, **{"funnel.up_to": up_to})
    known = (runs[0].document("tasks", dict[str, TaskFacts]) or {}) if runs and not config else None
    if not (known and all(named.add(task) in known for task in several(tasks))):
        given = on_tasks(given, several(tasks), named)
    resolved = resolve(given, named, known)
    folder = Path(out).expanduser() if out else runs[0].folder if runs else _new_folder()
    with session(resolved, named, new_or_existing(folder, resolved), **where) as lab:
        found = [each for run in runs for each in _finalists_of(run, lab)]
        candidates = found + list(map(Contestant.of, entered))
        contestants = field_of(resolved, candidates)
        if not any(run.folder.samefile(folder) for run in runs):
            _refuse_other_run(lab, FunnelRecord(resolved.model_dump(), contestants, 0))
        run_ladder(lab, resolved, contestants, resolved.funnel.up_to)
    return _reported(folder)


def configure(
    config: ConfigLike, overrides: Mapping[str, Any] | None = None, **options: Any
) -> Config:
    """A config with overrides, and then with those options that are not None."""
    chosen = {key: value for key, value in options.items() if value is not None}
    return load_config(config, {**(overrides or {}), **chosen})


def several(given: Any) -> list[Any]:
    """One thing or many, as a list."""
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if is_many else [given]


def _search(lab: Lab, config: Config) -> None:
    recorded, now = lab.store.get("versions", dict[str, str]), lab.versions()
    if not recorded:
        lab.store.put(versions=now)
    elif changed := changes(recorded, now):
        lab.progress.say(f"{'; '.join(changed)}: the run may not go on as it would have")
    evolve(lab, config)
    record, selection = lab.store.get("funnel", FunnelRecord), lab.store.get("selection", Selection)
    if (
        record
        and selection
        and selection.proposed == children.totals(lab.store).proposed
        and all(each in record.contestants for each in selection.finalists)
    ):
        _finish_funnel(lab, record)
    elif lab.store.get("validates", bool):
        contestants = field_of(config, finalists(lab, lab.store, config))
        _place_references(
            lab, config, run_ladder(lab, config, contestants, config.funnel.after_search)
        )


def _place_references(lab: Lab, config: Config, record: FunnelRecord) -> None:
    """Put the references on the search's own scale of fitness, for the report's chart."""
    found = {}
    for name in config.funnel.references:
        standings = [each for rung in reversed(record.rungs) if (each := rung.standing(name))]
        tuned = {s.task: parse(s.source, name) for each in standings for s in each.showings}
        found[name] = lab.run(fitness_of(lab, config, tuned), "references")
    lab.store.put(references={name: value for name, value in found.items() if value is not None})


def _finish_funnel(lab: Lab, record: FunnelRecord) -> None:
    config = checked(record.config, f"{lab.store.folder}: the funnel's config")
    run_ladder(lab, config, record.contestants, record.up_to)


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


def _refuse_other_run(lab: Lab, planned: FunnelRecord) -> None:
    record = lab.store.get("funnel", FunnelRecord)
    if lab.store.get("validates", bool) is not None or (record and not same_plan(record, planned)):
        raise InputError(f"{lab.store.folder} already holds another run; choose another --out")


def _is_run(source: ProgramLike) -> bool:
    return not isinstance(source, Program) and store.is_run(Path(source).expanduser())


def _budget(minutes: float | None, programs: int | None) -> dict[str, Any] | None:
    return (
        None if minutes is None and programs is None else {"minutes": minutes, "programs": programs}
    )


def _new_folder() -> Path:
    return next(path for n in count(1) if not (path := Path("runs") / f"run-{n}").exists())


def _reported(folder: Path) -> Run:
    return Run(folder)
