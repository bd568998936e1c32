"""What fitness is made of: terms measured against tuned AdamW."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from optevo.configs.schema import BASELINE, Config
from optevo.dsl.parsing.parser import restore
from optevo.dsl.program import Program
from optevo.dsl.rewrite import inline_constants
from optevo.errors import InputError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.search.genome import from_tuned
from optevo.search.objective import Objective
from optevo.store.search_records import Term
from optevo.training.contestant import ProgramContestant
from optevo.training.gain import measure_baseline
from optevo.training.procedure import Procedure
from optevo.training.setting import Setting
from optevo.training.trial import Purpose
from optevo.training.tuning import Tuner

_GUARD_WEIGHT = 0.2
_TRIALS = 24, 8
"""Of tuning AdamW on a short task, and of any other tuning."""


def gain_of(term: Term, loss: float) -> float:
    [gain] = term.baseline.gains([loss])
    # A guard's say is bounded, or no rule could be taken up first and mended afterwards.
    return min(gain, 0) / (1 + abs(gain)) if term.guard else gain


def terms_and_starts(
    config: Config, facts: Mapping[str, TaskFacts]
) -> Procedure[tuple[list[Term], list[str]]]:
    """Tune AdamW and the warm starts. The starts are given as the text of the first children."""
    search = config.search
    counts = dict.fromkeys(search.all_tasks, 1) | dict.fromkeys(search.tasks, search.seeds)
    names = BASELINE, *search.warm_start
    adamw, *starts = (ProgramContestant(restore(config.programs[name], name)) for name in names)

    def tuner(contestant: ProgramContestant, task: str) -> Tuner:
        seeds = Purpose.TUNING.seeds(config.seed, 2 if task in search.tasks else 1)
        return Tuner(contestant, task, seeds, facts[task].steps)

    def tune(contestant: ProgramContestant, tasks: Sequence[str]) -> Procedure[dict[str, Setting]]:
        found = yield [tune_on(tuner(contestant, task)) for task in tasks]
        return dict(zip(tasks, found, strict=True))

    def tune_on(own: Tuner) -> Procedure[Setting]:
        is_brief = own.task in search.final_tasks or own.contestant != adamw
        start, trials = (yield from own.scan(Setting())), _TRIALS[is_brief]
        # Evolution changes a warm start's constants itself.
        return (yield from own.tune(start, trials, constants=own.contestant == adamw))

    # Only the first warm start sets anything for the tasks that are no proxies.
    wanted = [tune(each, search.tasks if n else [*counts]) for n, each in enumerate(starts)]
    tuned, *of_starts = yield [tune(adamw, [*counts]), *wanted * search.tune_start]
    rates, genomes = dict.fromkeys(counts, 1.0), [inline_constants(each.rule) for each in starts]
    if search.tune_start:
        middles = [Setting.middle([each[task] for task in search.tasks]) for each in of_starts]
        rates = {task: of_starts[0][task].scale / middles[0].scale for task in counts}
        steps = facts[search.tasks[0]].steps
        genomes = [
            from_tuned(
                each.with_setting(replace(s, decay=None), steps).rule, (s.decay or 0) / steps
            )
            for each, s in zip(starts, middles, strict=True)
        ]

    def terms_of(task: str, length: int, places: list[int]) -> Procedure[dict[int, Term]]:
        all_seeds, own = Purpose.SEARCH.seeds(config.seed, counts[task]), tuner(adamw, task)
        seeds, own = [all_seeds[n] for n in places], own.longer(length)
        setting = (yield from own.rate_between(tuned[task])) if length > 1 else tuned[task]
        beyond = [[-math.inf] * len(seeds)]  # The best rules lie there, where the curve is flatter.
        baseline = yield from measure_baseline(
            lambda n: own.longer(n).losses(setting, seeds), beyond, 2
        )
        if math.inf in baseline.losses[0] or not baseline.learns:
            cause = "diverges" if math.inf in baseline.losses[0] else "learns nothing"
            at = f" at {length} times its length" * (length > 1)
            raise InputError(
                f"task {task!r}{at}: even tuned AdamW {cause}; check its loss and data"
            )
        guard = task in search.guards
        weight = _GUARD_WEIGHT if guard else 1 / (len(counts) - len(search.guards)) / counts[task]
        rate = rates[task] * (setting.scale / tuned[task].scale if search.tune_start else 1)
        return {
            place: Term(task, seed, own.steps, baseline.of_seed(n), weight, rate, guard, setting)
            for n, (place, seed) in enumerate(zip(places, seeds, strict=True))
        }

    groups: dict[tuple[str, int], list[int]] = {}
    for task, count in counts.items():
        lengths = search.lengths if task in search.tasks else [1]
        for place in range(count):
            groups.setdefault((task, lengths[place % len(lengths)]), []).append(place)
    found = yield [terms_of(*group, places) for group, places in groups.items()]
    made = {(term.task, place): term for each in found for place, term in each.items()}
    terms = [made[task, n] for n in range(search.seeds) for task in search.tasks]
    terms += [made[task, 0] for task in search.guards]
    terms += [made[task, 0] for task in search.final_tasks if task not in search.tasks]
    return terms, list(map(str, genomes))


def fitness_of(
    tuned: Mapping[str, Program], terms: Sequence[Term], objective: Objective, widest: bool
) -> Procedure[float]:
    """Of a program from outside the search, given as it was tuned on some tasks.

    On any other task, the first of them has its rate tuned. Its length and the guard tasks are not
    held against it, since they only steer evolution, and the long runs are spared.
    """
    by_task = {term.task: term for term in reversed(terms) if not term.guard}

    def gain_on(task: str) -> Procedure[float]:
        own = [term for term in terms if (term.task, term.steps) == (task, by_task[task].steps)]
        program = ProgramContestant(tuned.get(task, first))
        tuner = Tuner(program, task, [own[0].seed], own[0].steps, widest=widest)
        setting = Setting(decay=None)
        setting = setting if task in tuned else (yield from tuner.rate_between(setting))
        losses = yield from tuner.losses(setting, [term.seed for term in own])
        return fmean(map(gain_of, own, losses))

    first = next(iter(tuned.values()))
    return fmean((yield list(map(gain_on, by_task)))) - objective.for_time(first)
