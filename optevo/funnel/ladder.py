"""The funnel itself: rung after rung, with only what beats AdamW going on."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from statistics import fmean

from optevo.configs.schema import BASELINE, Config
from optevo.dsl.library import BUILT_IN
from optevo.funnel.history import taken_up
from optevo.funnel.judging import ranking
from optevo.funnel.rung import Contest, is_new_regime
from optevo.proxy_tasks.catalog import TASKS
from optevo.store.funnel_records import Entrant, FunnelRecord
from optevo.workers.lab import Lab
from optevo.workers.progress import duration

_SCAN_RUNS, _LENGTH_RUNS = 9, 6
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


def prepare(lab: Lab, config: Config, entrants: Sequence[Entrant], up_to: float) -> None:
    tasks = [task for _, rung in config.funnel.ladder(up_to) for task in rung.tasks]
    lab.prepare(tasks)
    lab.admit([each.contestant() for each in entrants], tasks)


def begin(lab: Lab, config: Config, entrants: list[Entrant], up_to: float) -> FunnelRecord:
    """Store a funnel's plan, from which on `resume` can go on with it."""
    # First, so that a missing or changed task or optimizer is refused with the run as it was.
    prepare(lab, config, entrants, up_to)
    record = taken_up(lab.store.all(FunnelRecord), config, entrants, up_to)
    record.versions = record.versions if record.rungs else lab.versions()
    record.ranking = record.ranking or ranking(record)
    lab.store.put(record, record.number)
    return record


def climb(lab: Lab, record: FunnelRecord) -> None:
    """Run each rung that lacks a contestant. Trials that the store holds are not run again."""
    config, ladder = record.config, record.config.funnel.ladder(record.up_to)
    prepare(lab, config, record.entrants, record.up_to)
    lab.share(config.funnel.references)
    if not record.finished:
        ahead, left = ladder[len(record.rungs) :], record.left(record.rungs)
        seconds = sum(_expected_seconds(lab, config, scale, left) for scale, _ in ahead)
        estimate = duration(seconds) + ", and then the sweeps" * bool(config.sweeps)
        lab.progress.say(f"funnel to {ladder[-1][0]:,}x: expect up to about {estimate}")
    stands = True  # Tuning starts from the rung below, so a change there moves all above it.
    for index, (scale, rung) in enumerate(ladder):
        below = record.rungs[:index]
        if not (left := record.left(below)):
            break
        stands = stands and index < len(record.rungs)
        if stands := stands and all(record.rungs[index].standing(e.name) for e in left):
            continue
        is_last = scale == ladder[-1][0]
        contest = Contest(config, lab.facts, scale, rung, below[-1] if below else None, is_last)
        found = lab.run(contest.run(left), stage_of(scale))
        if not (is_last or record.left([found])):  # Then it is the last after all.
            found = lab.run(replace(contest, test=True).run(left), stage_of(scale))
        record.rungs[index : index + 1] = [found]
        record.ranking = ranking(record)
        for best in (each for each in record.ranked[:1] if each.name not in record.known):
            record.known[best.name] = _known_as(best)
        lab.store.put(record, record.number)


def _known_as(entrant: Entrant) -> str:
    if entrant.name in BUILT_IN or not (program := entrant.program):
        return ""
    from optevo.dsl.algebra.relatives import relative  # SymPy takes a second to load.

    found = relative(program)
    return found.name if found.identical and found.name else ""


def stage_of(scale: int) -> str:
    return f"rung {scale}x"


def _expected_seconds(lab: Lab, config: Config, scale: int, entrants: Sequence[Entrant]) -> float:
    """On CPU cores, if every contestant gets this far and none is in the user's cache."""
    *below, (_, rung) = config.funnel.ladder(scale)
    runs = (_LENGTH_RUNS + rung.seeds / 2) * (2 * rung.longest - 1.5)
    anew = fmean(is_new_regime(config, lab.facts, scale, task) for task in rung.tasks)
    tuning = rung.tuning_trials * (1 + anew) + _SCAN_RUNS * anew + 3 * rung.tuning_seeds
    tuning *= bool(rung.tuning_seeds)
    for each in entrants:
        own = tuning + _SCAN_RUNS * (not below) + rung.seeds / 2
        own += (3 * rung.tuning_seeds + rung.seeds / 2) * (each.role == "candidate")
        rule = each.program
        runs += own * fmean(lab.facts[task].slowdown(rule) if rule else 1 for task in rung.tasks)
    one_of_each = sum(
        TASKS[task].seconds if task in TASKS else lab.facts[task].flops / _FLOPS_PER_SECOND
        for task in rung.tasks
    )
    return runs * one_of_each * rung.stretch / lab.pool.size + _COMPILE_SECONDS * len(rung.tasks)
