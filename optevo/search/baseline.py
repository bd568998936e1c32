"""What a search measures against and starts from: tuned AdamW, and the tuned warm start."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean

from optevo.configs.schema import Config
from optevo.dsl.analysis.measures import slowdown
from optevo.dsl.analysis.prune import prune
from optevo.dsl.program import Program
from optevo.dsl.rewrite import inline_constants
from optevo.errors import InputError
from optevo.search.genome import from_tuned
from optevo.training.contestant import ProgramContestant
from optevo.training.procedure import Procedure
from optevo.training.result import Result
from optevo.training.setting import Setting
from optevo.training.trial import Purpose, Trial
from optevo.training.tuning import Tuner
from optevo.workers import settings
from optevo.workers.lab import Lab

_ADAMW_LENGTH = 16
_GUARD_WEIGHT = 0.2


@dataclass(frozen=True)
class Stage:
    """One of the runs that make up a child's fitness.

    Attributes:
        baseline: The loss of tuned AdamW in this run.
        unit: How much loss is one unit of fitness: what AdamW gives up in a run half as long.
            That puts tasks on one scale, on which 1 is roughly twice as fast.
        weight: Its share of the fitness. Each task but a guard has the same.
        rate: The factor on a child's learning rate that suited the warm start on this task.
        stretch: Its length over the first stage's.
        guard: Whether only falling behind AdamW counts.
    """

    task: str
    seed: int
    baseline: float
    unit: float
    weight: float
    rate: float
    stretch: float
    guard: bool = False

    def gain(self, loss: float) -> float:
        gain = (self.baseline - loss) / self.unit
        # A guard's say is bounded, or no rule could be taken up first and mended afterwards.
        return min(gain, 0) / (1 + abs(gain)) if self.guard else gain


def penalty_of(program: Program, for_length: float, for_cost: float) -> float:
    """Counted from AdamW's length and cost, so that it still has a fitness of about 0."""
    if not for_length and not for_cost:
        return 0.0
    length = len(prune(program).statements) - _ADAMW_LENGTH
    return for_length * length + for_cost * math.log2(slowdown(program))


@dataclass(frozen=True)
class Groundwork:
    stages: list[Stage]
    starts: list[str]
    """The text of the first children."""


def groundwork(lab: Lab, config: Config) -> Procedure[Groundwork]:
    search = config.search
    counts = dict.fromkeys(search.all_tasks, 1) | dict.fromkeys(search.tasks, search.seeds)
    adamw = settings.program(config, settings.BASELINE)
    starts = [settings.program(config, name) for name in search.warm_start]

    def tune_on_each(place: int, program: Program) -> Procedure[dict[str, Setting]]:
        # Only AdamW and the first warm start set anything for the other tasks.
        tasks = list(counts if place < 2 else dict.fromkeys(search.tasks))
        tuners = [
            Tuner(program, lab.trials(program, [task], Purpose.TUNING.seeds(config.seed, count)))
            for task in tasks
            for count in [2 if task in search.tasks else 1]
        ]
        found = yield [t.tune(Setting(), wide=True, betas=program == adamw) for t in tuners]
        return dict(zip(tasks, found, strict=True))

    entrants = enumerate([adamw, *starts * search.tune_start])
    tuned, *of_starts = yield [tune_on_each(*each) for each in entrants]
    first_steps = lab.facts[search.tasks[0]].steps
    rates = dict.fromkeys(counts, 1.0)
    if search.tune_start:
        middles = [Setting.middle([each[task] for task in search.tasks]) for each in of_starts]
        rates = {task: of_starts[0][task].scale / middles[0].scale for task in counts}
        starts = [
            from_tuned(
                ProgramContestant(p).with_setting(replace(s, decay=None), first_steps).rule,
                (s.decay or 0) / first_steps,
            )
            for p, s in zip(starts, middles, strict=True)
        ]

    def stages_of(task: str) -> Procedure[list[Stage]]:
        trials = lab.trials(adamw, [task], Purpose.SEARCH.seeds(config.seed, counts[task]))
        tuner, steps = Tuner(adamw, trials), lab.facts[task].steps
        halves = [replace(trial, steps=max(steps // 2, 1)) for trial in trials]
        results: list[Result] = yield tuner.trials(tuned[task], [*trials, *halves])
        full = [result.loss for result in results[: len(trials)]]
        if any(result.status != "ok" for result in results):
            raise InputError(f"task {task!r}: even tuned AdamW diverges; is the loss finite?")
        gap = fmean(result.loss for result in results[len(trials) :]) - fmean(full)
        unit = max(gap, 0.01 * abs(fmean(full)), 1e-12)
        guard = task in search.guards
        weight = _GUARD_WEIGHT if guard else 1 / (len(counts) - len(search.guards)) / len(trials)
        shared = unit, weight, rates[task], steps / first_steps, guard
        return [Stage(task, t.seed, loss, *shared) for t, loss in zip(trials, full, strict=True)]

    by_task = dict(zip(counts, (yield [stages_of(task) for task in counts]), strict=True))
    stages = [by_task[task][n] for n in range(search.seeds) for task in search.tasks]
    stages += [by_task[task][0] for task in search.guards]
    stages += [by_task[task][0] for task in search.final_tasks if task not in search.tasks]
    texts = [str(start if search.tune_start else inline_constants(start)) for start in starts]
    return Groundwork(stages, texts)


def fitness_of(lab: Lab, config: Config, tuned: Mapping[str, Program]) -> Procedure[float | None]:
    """Of a program from outside the search, given as it was tuned on each task.

    Its length and the guard tasks are not held against it, since they only steer evolution.
    """
    ground = lab.store.get("groundwork", Groundwork)
    stages = [stage for stage in ground.stages if not stage.guard] if ground else []
    if not stages or any(stage.task not in tuned for stage in stages):
        return None
    results = yield [
        Trial(ProgramContestant(tuned[s.task]), s.task, s.seed, lab.facts[s.task].steps)
        for s in stages
    ]
    gain = sum(s.weight * s.gain(result.loss) for s, result in zip(stages, results, strict=True))
    weights = 0.0, config.search.cost_penalty
    return gain - penalty_of(tuned[stages[0].task], *weights) if math.isfinite(gain) else None
