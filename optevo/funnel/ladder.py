"""The funnel itself: rung after rung, with only what beats AdamW going on."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from optevo.configs.schema import Config
from optevo.dsl.analysis.measures import slowdown
from optevo.funnel.record import Contestant, FunnelRecord, RungRecord
from optevo.funnel.rung import Contest
from optevo.proxy_tasks.catalog import TASKS
from optevo.studies.sweeps import run_sweep
from optevo.workers import settings
from optevo.workers.lab import Lab
from optevo.workers.progress import duration

_TUNING_RUNS, _SCAN_RUNS, _BETA_RUNS, _RETUNING_RUNS = 9, 7, 6, 6
_FLOPS_PER_SECOND = 4e10
_COMPILE_SECONDS = 7


def field_of(config: Config, candidates: Sequence[Contestant]) -> list[Contestant]:
    """The gate, the references and then the candidates. A program entered twice runs once."""
    gate = Contestant(settings.BASELINE, config.programs[settings.BASELINE], "gate")
    pinned = [Contestant(n, config.programs[n], "reference") for n in config.funnel.references]
    field: dict[str, Contestant] = {}
    for each in (gate, *pinned, *candidates):
        names = (each.name if number == 1 else f"{each.name} ({number})" for number in count(1))
        name = next(name for name in names if field.get(name, each).source == each.source)
        field.setdefault(name, replace(each, name=name))
    return list(field.values())


def run_ladder(
    lab: Lab, config: Config, contestants: list[Contestant], up_to: float
) -> FunnelRecord:
    """Trials that the store already holds are not run again, which is how a funnel resumes."""
    # First, so that a missing or changed task is refused with the stored funnel as it was.
    lab.prepare(task for _, rung in config.funnel.ladder(up_to) for task in rung.tasks)
    record = _opened(lab, FunnelRecord(config.model_dump(), contestants, up_to))
    ladder = config.funnel.ladder(record.up_to)
    lab.prepare(task for _, rung in ladder for task in rung.tasks)
    if ahead := ladder[len(record.rungs) :]:
        seconds = sum(_expected_seconds(lab, config, scale, _left(record)) for scale, _ in ahead)
        estimate = duration(seconds) + ", and then the sweeps" * bool(config.sweeps)
        lab.progress.say(f"funnel to {ladder[-1][0]:,}x: expect up to about {estimate}")
    for scale, rung in ahead:
        below = record.rungs[-1] if record.rungs else None
        contest = Contest(config, lab.facts, scale, rung, below, test=scale == ladder[-1][0])
        record.rungs.append(lab.run(contest.run(_left(record)), stage_of(scale)))
        lab.store.put(funnel=record)
    for sweep in config.sweeps:
        run_sweep(lab, config, sweep)
    return record


def stage_of(scale: int) -> str:
    return f"rung {scale}x"


def same_plan(a: FunnelRecord, b: FunnelRecord, run: object) -> bool:
    """Whether they differ at most in how high they go."""

    def plan(record: FunnelRecord) -> object:
        config = record.checked_config(run)
        funnel = config.funnel.model_dump(exclude={"up_to", "after_search"})
        return record.contestants, config.seed, funnel

    return plan(a) == plan(b)


def _opened(lab: Lab, new: FunnelRecord) -> FunnelRecord:
    """The stored record if it is of the same plan. Any other is set aside, never overwritten."""
    old = lab.store.get("funnel", FunnelRecord)
    new.versions = lab.versions()
    aside = {}
    if old and same_plan(old, new, lab.store.folder):
        new.rungs, new.up_to = old.rungs, max(old.up_to, new.up_to)
        new.versions = old.versions if old.rungs else new.versions
    elif old and old.rungs:
        names = (f"funnel {number}" for number in count(1))
        aside = {next(name for name in names if not lab.store.get(name, dict)): old}
        lab.progress.say(
            "this funnel takes the place of the run's earlier one, whose results stay stored"
        )
    lab.store.put(funnel=new, **aside)
    return new


def _left(record: FunnelRecord) -> list[Contestant]:
    return [
        each for each in record.contestants if not record.rungs or _advances(each, record.rungs[-1])
    ]


def _advances(contestant: Contestant, rung: RungRecord) -> bool:
    standing = rung.standing(contestant.name)
    return contestant.role != "candidate" or bool(standing and standing.effect.verdict == "better")


def _expected_seconds(
    lab: Lab, config: Config, scale: int, contestants: Sequence[Contestant]
) -> float:
    """On CPU cores, if every contestant gets this far."""
    *below, (_, rung) = config.funnel.ladder(scale)
    runs = (_RETUNING_RUNS * rung.tuning_seeds + rung.seeds) * (2 * rung.longest - 1.5)
    for each in contestants:
        grid = _TUNING_RUNS + _SCAN_RUNS * (not below)
        grid += _BETA_RUNS * each.has_betas_tuned(config.funnel)
        runs += slowdown(each.program()) * (grid * rung.tuning_seeds + rung.seeds)
    one_of_each = sum(
        TASKS[task].seconds if task in TASKS else lab.facts[task].flops / _FLOPS_PER_SECOND
        for task in rung.tasks
    )
    return runs * one_of_each * rung.stretch / lab.pool.size + _COMPILE_SECONDS * len(rung.tasks)
