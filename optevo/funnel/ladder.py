"""The funnel itself: rung after rung, with only what beats AdamW going on."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from optevo.configs.schema import BASELINE, Config
from optevo.dsl.analysis.measures import slowdown
from optevo.funnel.history import taken_up
from optevo.funnel.judging import ranking
from optevo.funnel.rung import Contest, has_betas_tuned
from optevo.proxy_tasks.catalog import TASKS
from optevo.store.funnel_records import Entrant, FunnelRecord, RungRecord
from optevo.workers.lab import Lab
from optevo.workers.progress import duration

_TUNING_RUNS, _SCAN_RUNS, _BETA_RUNS, _RETUNING_RUNS = 9, 7, 6, 6
_FLOPS_PER_SECOND = 4e10
_COMPILE_SECONDS = 7


def field_of(config: Config, candidates: Sequence[Entrant]) -> list[Entrant]:
    """AdamW, the references and then the candidates. A program entered twice runs once."""
    adamw = Entrant(BASELINE, config.programs[BASELINE], "gate")
    pinned = [Entrant(n, config.programs[n], "reference") for n in config.funnel.references]
    field: dict[str, Entrant] = {}
    for each in (adamw, *pinned, *candidates):
        names = (each.name if number == 1 else f"{each.name} ({number})" for number in count(1))
        name = next(name for name in names if field.get(name, each).source == each.source)
        field.setdefault(name, replace(each, name=name))
    return list(field.values())


def begin(lab: Lab, config: Config, entrants: list[Entrant], up_to: float) -> FunnelRecord:
    """Store a funnel's plan, from which on `resume` can go on with it."""
    # First, so that a missing or changed task is refused with the run as it was.
    lab.prepare(task for _, rung in config.funnel.ladder(up_to) for task in rung.tasks)
    record = taken_up(lab.store.all(FunnelRecord), config, entrants, up_to)
    record.versions = record.versions if record.rungs else lab.versions()
    record.ranking = record.ranking or ranking(record)
    lab.store.put(record, record.number)
    return record


def climb(lab: Lab, record: FunnelRecord) -> None:
    """Run each rung that lacks a contestant. Trials that the store holds are not run again."""
    config, ladder = record.config, record.config.funnel.ladder(record.up_to)
    lab.prepare(task for _, rung in ladder for task in rung.tasks)
    if ahead := ladder[len(record.rungs) :]:
        left = _left(record, record.rungs)
        seconds = sum(_expected_seconds(lab, config, scale, left) for scale, _ in ahead)
        estimate = duration(seconds) + ", and then the sweeps" * bool(config.sweeps)
        lab.progress.say(f"funnel to {ladder[-1][0]:,}x: expect up to about {estimate}")
    for index, (scale, rung) in enumerate(ladder):
        below, left = record.rungs[:index], _left(record, record.rungs[:index])
        if index < len(record.rungs) and all(record.rungs[index].standing(e.name) for e in left):
            continue
        is_last = scale == ladder[-1][0]
        contest = Contest(config, lab.facts, scale, rung, below[-1] if below else None, is_last)
        record.rungs[index : index + 1] = [lab.run(contest.run(left), stage_of(scale))]
        record.ranking = ranking(record)
        lab.store.put(record, record.number)


def stage_of(scale: int) -> str:
    return f"rung {scale}x"


def _left(record: FunnelRecord, below: Sequence[RungRecord]) -> list[Entrant]:
    won = [s.name for rung in below[-1:] for s in rung.standings if s.effect.verdict == "better"]
    return [e for e in record.entrants if not below or e.role != "candidate" or e.name in won]


def _expected_seconds(lab: Lab, config: Config, scale: int, entrants: Sequence[Entrant]) -> float:
    """On CPU cores, if every contestant gets this far."""
    *below, (_, rung) = config.funnel.ladder(scale)
    runs = (_RETUNING_RUNS * rung.tuning_seeds + rung.seeds) * (2 * rung.longest - 1.5)
    for each in entrants:
        grid = _TUNING_RUNS + _SCAN_RUNS * (not below)
        grid += _BETA_RUNS * has_betas_tuned(each, config.funnel)
        runs += slowdown(each.contestant().rule) * (grid * rung.tuning_seeds + rung.seeds)
    one_of_each = sum(
        TASKS[task].seconds if task in TASKS else lab.facts[task].flops / _FLOPS_PER_SECOND
        for task in rung.tasks
    )
    return runs * one_of_each * rung.stretch / lab.pool.size + _COMPILE_SECONDS * len(rung.tasks)
