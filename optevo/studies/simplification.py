"""Simplifies by algebra, and then by dropping and rounding what training shows not to matter."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import geometric_mean
from typing import TYPE_CHECKING, NamedTuple

from optevo.dsl.library import built_in
from optevo.dsl.program import WEIGHT_DECAY, Program
from optevo.dsl.rewrite import scaled, with_weight_decay
from optevo.training.gain import Effect, effect
from optevo.training.procedure import Procedure
from optevo.training.setting import Setting, near_one, rounded
from optevo.training.trial import Purpose
from optevo.training.tuning import Tuner
from optevo.workers.lab import Lab

if TYPE_CHECKING:
    from optevo.dsl.algebra.relatives import Relative
    from optevo.studies.cuts import Cut

TOLERANCE = 0.005
"""The most by which the mean loss may end above the original's, all steps together.

It is doubled for a step that leaves the updates all but as they were.
"""

_SEEDS, _TUNING_SEEDS = 6, 2
_RUNS = 16
"""Fewer tasks get more seeds each, or noise would decide."""

_MAX_STEPS = 40
_ALGEBRA_SECONDS = 20
"""Far more than it takes, so that the result does not depend on how busy the machine is."""


@dataclass(frozen=True)
class Step:
    """`effect` is against the original program, and None for a step that is exact."""

    description: str
    statements: int
    effect: Effect | None = None
    kept: bool = True


@dataclass(frozen=True)
class Simplification:
    """The simplified program's text, what was tried on the way, and its nearest built-in."""

    source: str
    steps: list[Step]
    relative: str


def simplify_by_algebra(program: Program) -> Simplification:
    simple = _exact(program)
    return _result(simple, _first_steps(program, simple))


def simplify(
    lab: Lab, program: Program, tasks: Sequence[str], seed: int, guards: Sequence[str] = ()
) -> Procedure[Simplification]:
    """A cut must leave the mean loss on `tasks` as it was, and do no plain harm on a guard."""
    from optevo.dsl.algebra.naming import with_names

    current = _exact(program)
    steps = _first_steps(program, current)
    judge = _Judge(lab, tasks, guards, seed, current, steps)
    while not _is_known(current) and (
        shorter := (yield from judge.first_harmless(_untried(current, judge.original, steps)))
    ):
        current = _exact(shorter)
    if len(steps) >= _MAX_STEPS:
        steps.append(Step("keep the rest, as the tries are used up", len(current.statements)))
    current = with_names(current)
    current = (yield from judge.first_harmless(_roundings(current, program))) or current
    if judge.diverges:
        steps.append(Step("keep the rest, as it diverges in training", len(current.statements)))
    current = with_names(judge.rescaled(current))
    steps.append(Step("name the constants and slots", len(current.statements)))
    return _result(current, steps)


# SymPy is imported inside these functions, since reading a run's records needs none of it.
def _exact(program: Program) -> Program:
    from optevo.dsl.algebra.exact import simplify_exact

    return replace(simplify_exact(program, _ALGEBRA_SECONDS), name=program.name)


@lru_cache(maxsize=8)
def _relative(program: Program) -> "Relative":
    from optevo.dsl.algebra.relatives import relative

    return relative(program)


def _result(program: Program, steps: list[Step]) -> Simplification:
    return Simplification(str(program), steps, _relative(program).description)


def _first_steps(given: Program, simple: Program) -> list[Step]:
    return [
        Step("as given", len(given.statements)),
        Step("rewrite exactly", len(simple.statements)),
    ]


class _Trained(NamedTuple):
    setting: Setting
    losses: list[float]

    def moved(self, factor: float) -> Setting:
        return replace(self.setting, scale=self.setting.scale * factor)


@dataclass
class _Judge:
    """Compares variants with the original on paired seeds, each at its own best rate.

    Attributes:
        baseline: The original on each task, once a variant has needed it.
        latest: Likewise the variant last accepted.
        guarded: The original on each guard.
    """

    lab: Lab
    tasks: Sequence[str]
    guards: Sequence[str]
    seed: int
    original: Program
    steps: list[Step]
    baseline: list[_Trained] = field(default_factory=list)
    latest: list[_Trained] = field(default_factory=list)
    guarded: list[_Trained] = field(default_factory=list)

    @property
    def diverges(self) -> bool:
        return any(math.inf in each.losses for each in self.baseline)

    def first_harmless(self, variants: Iterable["Cut"]) -> Procedure[Program | None]:
        for variant in variants:
            if not self.baseline:
                found = yield list(map(self._calibrate, [*self.tasks, *self.guards]))
                self.baseline = self.latest = found[: len(self.tasks)]
                self.guarded = found[len(self.tasks) :]
            if self.diverges:
                break
            results = yield from self._measure(variant)
            harmless, shown = self._is_harmless(variant, results), self._effect(results)
            if harmless and (harm := (yield from self._harm_on_guards(variant.program))):
                harmless, shown = False, harm
            length = len(variant.program.statements)
            self.steps.append(Step(variant.description, length, shown, harmless))
            if harmless:
                self.latest = results
                return variant.program
        return None

    def rescaled(self, program: Program) -> Program:
        """As far from its best rate as the original was. A factor of 2 is within the noise."""
        pairs = zip(self.latest, self.baseline, strict=True)
        drift = geometric_mean([a.setting.scale / b.setting.scale for a, b in pairs] or [1])
        program = program if 0.49 < drift < 2.01 else scaled(program, rounded(drift, 2))
        return program.with_constants(lr=rounded(program.lr))

    def _measure(self, variant: "Cut") -> Procedure[list[_Trained]]:
        if variant.slight:  # Tuning again would cost more, and add its own noise.
            starts = [each.setting for each in self.latest]
            results = yield from self._on_tasks(variant.program, starts, retune=False)
            if self._is_harmless(variant, results):
                return results
        offset = _offset(self.original, variant.program)
        starts = [each.moved(offset) for each in self.baseline]
        return (yield from self._on_tasks(variant.program, starts, retune=True))

    def _harm_on_guards(self, program: Program) -> Procedure[Effect | None]:
        """Their losses are too noisy to go into the mean, so each only has a veto."""
        offset = _offset(self.original, program)
        results: list[_Trained] = yield [
            self._train(self._tuner(program, task), before.moved(offset), retune=True)
            for task, before in zip(self.guards, self.guarded, strict=True)
        ]
        pairs = zip(self.guarded, results, strict=True)
        effects = (effect([before.losses], [after.losses], TOLERANCE) for before, after in pairs)
        return next((each for each in effects if each.verdict == "worse"), None)

    def _is_harmless(self, variant: "Cut", results: Sequence[_Trained]) -> bool:
        found = self._effect(results)
        # Training is chaotic, so even the slightest change draws the noise afresh.
        return found.verdict != "worse" and found.gain > -TOLERANCE * (1 + variant.slight)

    def _effect(self, results: Sequence[_Trained]) -> Effect:
        before = [each.losses for each in self.baseline[: len(results)]]
        return effect(before, [each.losses for each in results], TOLERANCE / 2)

    def _on_tasks(
        self, program: Program, starts: Sequence[Setting], *, retune: bool
    ) -> Procedure[list[_Trained]]:
        """The cheapest task goes first, and spares the others where it shows plain harm."""
        pairs = zip(self.tasks, starts, strict=True)
        runs = [self._train(self._tuner(program, task), at, retune=retune) for task, at in pairs]
        results: list[_Trained] = yield runs[:1]
        if self._effect(results).gain > -6 * TOLERANCE:
            results += yield runs[1:]
        return results

    def _calibrate(self, task: str) -> Procedure[_Trained]:
        tuner = self._tuner(self.original, task)
        start = yield from tuner.scan(Setting(decay=None))
        return (yield from self._train(tuner, start, retune=True))

    def _tuner(self, program: Program, task: str) -> Tuner:
        seeds = Purpose.SIMPLIFYING.seeds(self.seed, _TUNING_SEEDS)
        return Tuner(program, self.lab.trials(program, [task], seeds))

    def _train(self, tuner: Tuner, start: Setting, *, retune: bool) -> Procedure[_Trained]:
        setting = (yield from tuner.rate(start, 2)) if retune else start
        count = max(_SEEDS, _RUNS // len(self.tasks))
        seeds = Purpose.SIMPLIFYING.seeds(self.seed, _TUNING_SEEDS + count)[_TUNING_SEEDS:]
        results = yield tuner.trials(setting, [replace(tuner.like[0], seed=s) for s in seeds])
        return _Trained(setting, [result.loss for result in results])


def _is_known(program: Program) -> bool:
    """Whether it is a built-in, and no longer than that: a name tells more than a cut would."""
    from optevo.dsl.algebra.naming import with_names

    found = _relative(program)
    if not (found.identical and found.name):
        return False
    known = built_in(found.name)
    known = with_weight_decay(known) if WEIGHT_DECAY in found.constants else known
    return len(with_names(program).statements) <= len(known.statements)


def _offset(original: Program, variant: Program) -> float:
    """The power of 2 that restores the size of the updates, so that tuning starts near its end."""
    from optevo.studies.cuts import update_size

    sizes = update_size(original), update_size(variant)
    if not all(1e-30 < size < 1e30 for size in sizes):
        return 1.0
    return 2.0 ** round(math.log2(sizes[0] / sizes[1]))


def _untried(program: Program, original: Program, steps: Sequence[Step]) -> Iterator["Cut"]:
    """A cut that has failed is not tried again after each other one that succeeds."""
    from optevo.studies.cuts import cuts

    last = max(index for index, step in enumerate(steps) if step.kept)
    failed = [step.description for step in steps[:last] if not step.kept]
    for each in cuts(program, original):
        if len(steps) >= _MAX_STEPS:
            return
        if each.description in failed:
            failed.remove(each.description)
        else:
            yield each


def _roundings(named: Program, given: Program) -> list["Cut"]:
    """Of the constants that had no name. A number near 1 is rounded in its distance from 1."""
    from optevo.studies.cuts import Cut, is_slight

    free = {name: value for name, value in named.constants if name not in dict(given.constants)}
    variants = {}
    for digits in (1, 2, 3):
        values = {
            name: near_one(1 - x, digits) if 0.5 < x < 1.5 else rounded(x, digits)
            for name, x in free.items()
        }
        if changed := [f"{name} to {x:g}" for name, x in values.items() if x != free[name]]:
            variants[f"round {', '.join(changed)}"] = named.with_constants(**values)
    return [Cut(text, each, is_slight(named, each)) for text, each in variants.items()]
