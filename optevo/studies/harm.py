"""Whether a cut does harm, by training it beside the original on paired seeds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import geometric_mean
from typing import NamedTuple

from optevo.dsl.program import Program
from optevo.dsl.rewrite import scaled
from optevo.proxy_tasks.facts import TaskFacts, mean_slowdown
from optevo.store.study_records import Step
from optevo.studies.cuts import Cut, update_size
from optevo.training.contestant import ProgramContestant
from optevo.training.gain import Baseline, measure_baseline
from optevo.training.procedure import Procedure
from optevo.training.setting import Setting, rounded
from optevo.training.trial import Purpose
from optevo.training.tuning import Tuner
from optevo.training.verdict import Effect, effect

TOLERANCE = 0.05
"""The most gain that all cuts together may cost, which is 3.5% in steps.

It is doubled for a cut that leaves the updates all but as they were.
"""

_DEARER = 0.01
"""No cut may add more to a step's time, as by doing at every step what was done seldom."""

_SEEDS, _TUNING_SEEDS = 4, 2
_RUNS = 16
"""Fewer tasks get more seeds each, or noise would decide."""


class _Trained(NamedTuple):
    setting: Setting
    gains: list[float]


@dataclass
class Judge:
    """Compares variants with the original, each at its own best rate, and notes them in `steps`."""

    facts: Mapping[str, TaskFacts]
    tasks: Sequence[str]
    guards: Sequence[str]
    seed: int
    original: Program
    steps: list[Step]
    widest: bool = False
    _first: dict[str, tuple[Setting, Baseline]] = field(default_factory=dict)
    """The original on each task and guard, once a variant has needed it."""
    _latest: list[Setting] = field(default_factory=list)
    """The settings of the variant last accepted."""

    @property
    def is_blind(self) -> bool:
        """Whether the original trains so badly that no harm could be seen."""
        found = [self._first[task][1] for task in self.tasks if self._first]
        return any(math.inf in each.losses[0] or not each.learns for each in found)

    def first_harmless(self, variants: Iterable[Cut]) -> Procedure[Program | None]:
        timed_on = tuple(self.facts[task] for task in self.tasks)
        dearest = mean_slowdown(self.original, timed_on) * (1 + _DEARER)
        for variant in variants:
            if mean_slowdown(variant.program, timed_on) > dearest:
                continue
            if not self._first:
                every = [*self.tasks, *self.guards]
                self._first = dict(zip(every, (yield [*map(self._calibrate, every)]), strict=True))
                self._latest = [self._first[task][0] for task in self.tasks]
            if self.is_blind:
                break
            results = yield from self._measure(variant)
            harmless, shown = _is_harmless(variant, results), _effect(results)
            if harmless and (harm := (yield from self._harm_on_guards(variant.program))):
                harmless, shown = False, harm
            length = len(variant.program.statements)
            self.steps.append(Step(variant.description, length, shown, harmless))
            if harmless:
                self._latest = [each.setting for each in results]
                return variant.program
        return None

    def rescaled(self, program: Program) -> Program:
        """As far from its best rate as the original was. A factor of 2 is within the noise."""
        pairs = zip(self._latest, self._first.values(), strict=False)
        drift = geometric_mean([now.scale / first.scale for now, (first, _) in pairs] or [1])
        program = program if 0.49 < drift < 2.01 else scaled(program, rounded(drift, 2))
        return program.with_constants(lr=rounded(program.lr))

    def _measure(self, variant: Cut) -> Procedure[list[_Trained]]:
        if variant.slight:  # Tuning again would cost more, and add its own noise.
            pairs = zip(self.tasks, self._latest, strict=True)
            results = yield from _in_turn([self._train(variant.program, *each) for each in pairs])
            if _is_harmless(variant, results):
                return results
        return (yield from _in_turn(self._retuned(variant.program, self.tasks)))

    def _harm_on_guards(self, program: Program) -> Procedure[Effect | None]:
        """Their losses are too noisy to go into the mean, so each only has a veto."""
        results = yield self._retuned(program, self.guards)
        effects = (effect([each.gains], TOLERANCE) for each in results)
        return next((each for each in effects if each.verdict == "worse"), None)

    def _retuned(self, program: Program, tasks: Sequence[str]) -> list[Procedure[_Trained]]:
        offset = _offset(self.original, program)

        def on(task: str) -> Procedure[_Trained]:
            start = replace(first := self._first[task][0], scale=first.scale * offset)
            setting = yield from self._tuner(program, task).rate(start)
            return (yield from self._train(program, task, setting))

        return list(map(on, tasks))

    def _train(self, program: Program, task: str, setting: Setting) -> Procedure[_Trained]:
        losses = yield from self._tuner(program, task).losses(setting, self._seeds)
        return _Trained(setting, self._first[task][1].gains(losses))

    def _calibrate(self, task: str) -> Procedure[tuple[Setting, Baseline]]:
        tuner = self._tuner(self.original, task)
        best = yield from tuner.rate((yield from tuner.scan(Setting(decay=None))))
        baseline = yield from measure_baseline(lambda n: tuner.longer(n).losses(best, self._seeds))
        return best, baseline

    def _tuner(self, program: Program, task: str) -> Tuner:
        seeds = Purpose.SIMPLIFYING.seeds(self.seed, _TUNING_SEEDS)
        return Tuner(
            ProgramContestant(program), task, seeds, self.facts[task].steps, widest=self.widest
        )

    @property
    def _seeds(self) -> list[int]:
        count = max(_SEEDS, math.ceil(_RUNS / len(self.tasks)))
        return Purpose.SIMPLIFYING.seeds(self.seed, _TUNING_SEEDS + count)[_TUNING_SEEDS:]


def _in_turn(runs: Sequence[Procedure[_Trained]]) -> Procedure[list[_Trained]]:
    """The cheapest task goes first, and spares the others where it shows plain harm."""
    results: list[_Trained] = yield runs[:1]
    return results + ((yield runs[1:]) if _effect(results).gain > -6 * TOLERANCE else [])


def _is_harmless(variant: Cut, results: Sequence[_Trained]) -> bool:
    found, on_each = _effect(results), (effect([each.gains], TOLERANCE) for each in results)
    if any(
        each.verdict == "worse" for each in on_each
    ):  # A gain elsewhere does not make up for it.
        return False
    # Training is chaotic, so even the slightest change draws the noise afresh.
    return found.verdict != "worse" and found.gain > -TOLERANCE * (1 + variant.slight)


def _effect(results: Sequence[_Trained]) -> Effect:
    return effect([each.gains for each in results], TOLERANCE / 3)


def _offset(original: Program, variant: Program) -> float:
    """The power of 2 that restores the size of the updates, so that tuning starts near its end."""
    sizes = update_size(original), update_size(variant)
    if not all(1e-30 < size < 1e30 for size in sizes):
        return 1.0
    return 2.0 ** round(math.log2(sizes[0] / sizes[1]))
