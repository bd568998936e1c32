"""The jobs that answer a question by training: which optimizer, how sensitive, and is it true."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Unpack

from optevo.api.configuring import combined, configure, entrant_of, named_by_user, resolve
from optevo.api.programs import Folder, ProgramLike, Trainable, load, several
from optevo.configs.schema import Config
from optevo.dsl.library import BUILT_IN
from optevo.dsl.program import Program
from optevo.errors import InputError
from optevo.files import path_of
from optevo.funnel import replay as replaying
from optevo.funnel.ladder import field_of
from optevo.proxy_tasks.named import TaskLike, TaskSet
from optevo.store import database
from optevo.store.funnel_records import Entrant
from optevo.store.study_records import Comparison, Simplification, SweepRecord
from optevo.studies import comparison
from optevo.studies.sweeps import run_sweep
from optevo.workers.session import Where, new_or_existing, session


def compare(
    programs: Iterable[Trainable] | None = None,
    task: TaskLike = "mlp",
    *,
    max_memory: str | None = None,
    seeds: int = 5,
    seed: int | None = None,
    out: Folder | None = None,
    **where: Unpack[Where],
) -> Comparison:
    """Tune each program equally on `task`, rank them, and recommend one.

    Args:
        programs: Programs and outside optimizers, and by default every built-in.
        task: A `Task`, a built-in task's name or `file.py:name`.
        max_memory: A limit on the optimizer's state, such as `1x` (the weights' size) or `64MB`.
        seeds: How many fresh seeds each is trained on once it is tuned.
        seed: What all those seeds derive from.
        out: A run folder to keep the results in, from which a repeated call goes on.
        where: `workers`, `address` and `progress`.

    Example:
        >>> optevo.compare(["sgd", "adam"], "mlp", seeds=3, workers=0).recommended
        'adam'
    """
    given = several(BUILT_IN if programs is None else programs)
    tasks = TaskSet()
    entered = _entered(given, tasks)
    limit = None if max_memory is None else comparison.memory_limit(max_memory)
    rung = configure("default").funnel.rungs["1"].model_dump()
    rung |= {"tasks": [tasks.add(task)], "seeds": seeds}
    config = _config(tasks, seed, {"funnel.rungs": {"1": rung}, "funnel.references": []})
    entrants = field_of(config, entered)
    names = _sources(entrants, entered)
    named = [
        each for spec, each in zip(given, entered, strict=True) if not isinstance(spec, Program)
    ]
    with session(config, tasks, new_or_existing(_path(out), config), **where) as lab:
        result = comparison.compare(lab, config, entrants, names, limit)
        loadable = (each.name for each in named if names.get(each.name) == each.source)
        result = replace(result, loadable=tuple(loadable))
        lab.store.add(result)
    return result


def sweep(
    kind: Literal["batch", "sensitivity"],
    programs: Iterable[Trainable],
    task: TaskLike = "mlp",
    *,
    batch_sizes: Sequence[int] = (),
    examples: int | None = None,
    seed: int | None = None,
    out: Folder | None = None,
    **where: Unpack[Where],
) -> SweepRecord:
    """Map tuned loss against batch size, or loss against learning rate and weight decay.

    Args:
        kind: `batch` or `sensitivity`.
        programs: Programs and outside optimizers.
        task: A `Task`, a built-in task's name or `file.py:name`.
        batch_sizes: By default the powers of 4 from 1, and the full batch.
        examples: Train on this many at each batch size. By default the steps are held instead.
        seed: What all the seeds derive from.
        out: A run folder to keep the sweep in, whose report then shows it.
        where: `workers`, `address` and `progress`.

    Example:
        >>> found = optevo.sweep("batch", ["sgd"], "mlp", batch_sizes=[32], workers=0)
        >>> [(point.program, point.batch_size) for point in found.points]
        [('sgd', 32)]
    """
    tasks = TaskSet()
    entered = _entered(several(programs), tasks)
    sources = _sources(field_of(_config(tasks, seed, {"funnel.references": []}), entered), entered)
    plan = {"kind": kind, "task": tasks.add(task), "programs": list(sources)}
    sizes = {"batch_sizes": list(batch_sizes), "examples": examples}
    config = _config(tasks, seed, {"sweeps": [plan | sizes], "programs": sources})
    with session(config, tasks, new_or_existing(_path(out), config), **where) as lab:
        return run_sweep(lab, config, config.sweeps[0])


def simplify(
    program: ProgramLike,
    *,
    tasks: Sequence[TaskLike] | TaskLike = (),
    seed: int | None = None,
    **where: Unpack[Where],
) -> Simplification:
    """Rewrite a program exactly, then drop what training on `tasks` shows not to matter.

    Args:
        program: Anything that `load` takes.
        tasks: By default `mlp`, `vit` and `lm`. Put the cheapest first.
        seed: What all the seeds derive from.
        where: `workers`, `address` and `progress`.

    Example:
        >>> padded = optevo.parse("def train(w, g, lr=0.1): return tanh(g) * lr")
        >>> optevo.simplify(padded, tasks="mlp", workers=0).relative
        'this is `sgd`'
    """
    from optevo.studies import simplification  # SymPy takes a second to load.

    loaded, named = load(program), TaskSet()
    config = _config(named, seed, {})
    names = [named.add(task) for task in several(tasks)] or config.funnel.ladder()[0][1].tasks
    with session(config, named, database.creating(None), **where) as lab:
        lab.prepare(names)
        return lab.run(simplification.simplify(loaded, lab.facts, names, config.seed), "simplify")


def replay(
    run: Folder,
    *,
    rung: int | None = None,
    program: str | None = None,
    verdicts_only: bool = False,
    tolerance: float = replaying.TOLERANCE,
    tasks: Sequence[TaskLike] | TaskLike = (),
    optimizers: Sequence[Trainable] = (),
    **where: Unpack[Where],
) -> replaying.Replay:
    """Train a run's recorded trials again, and compare. The folder is only read.

    Args:
        run: A run folder.
        rung: Only this rung, by its scale.
        program: Only this contestant, by its name.
        verdicts_only: Leave out the runs that only served tuning and speed-ups.
        tolerance: The relative difference in a run's loss that still counts as agreement.
        tasks: Any of your own that the run uses.
        optimizers: Any outside optimizers that the run uses, since a run folder imports nothing.
        where: `workers`, `address` and `progress`.

    Example:
        >>> found = optevo.replay("runs/first", rung=1, program="lion", workers=0)
        >>> sorted(each.kind for each in found.agreements), found.conflicts
        (['other', 'verdict'], ())
    """
    if not 0 <= tolerance < 1:
        raise InputError(f"tolerance must be at least 0 and below 1, not {tolerance}")
    with database.reading(path_of(run)) as record:
        config = record.run.config
        if config.workers.gpus:  # This machine may have none.
            config = config.model_copy(
                update={"workers": config.workers.model_copy(update={"gpus": None})}
            )
        script = replaying.script(record, rung, program, verdicts_only=verdicts_only)
    named = named_by_user(several(tasks), optimizers)
    with session(config, named, database.creating(None), **where) as lab:
        return replaying.replay(lab, script, tolerance)


def _entered(programs: Sequence[Trainable], named: TaskSet) -> list[Entrant]:
    if not programs:
        raise InputError("name at least one program")
    return [entrant_of(each, named) for each in programs]


def _sources(field: Sequence[Entrant], entered: Sequence[Entrant]) -> dict[str, str]:
    """By their names in the field, which holds AdamW whether or not it was entered."""
    has_adamw = any((e.name, e.source) == (field[0].name, field[0].source) for e in entered)
    return {each.name: each.source for each in field[0 if has_adamw else 1 :]}


def _config(tasks: TaskSet, seed: int | None, overrides: dict[str, object]) -> Config:
    return resolve(configure("default", combined(overrides, {"seed": seed})), tasks)


def _path(folder: Folder | None) -> Path | None:
    return path_of(folder) if folder else None
