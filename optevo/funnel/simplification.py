"""Simplifies by algebra, and then by dropping and rounding what training shows not to matter."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from optevo.dsl.program import Program
from optevo.dsl.rewrite import scaled
from optevo.funnel.verdicts import Effect, effect
from optevo.proxy_tasks.trial import Procedure, Purpose
from optevo.proxy_tasks.tuning import Setting, Tuner, rounded
from optevo.runtime.lab import Lab

TOLERANCE = 0.005
"""The most by which the mean loss may end above the original's, all steps together."""

_SEEDS = 6
_MAX_TRIES = 40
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
    lab: Lab, program: Program, tasks: Sequence[str], seed: int
) -> Procedure[Simplification]:
    from optevo.dsl.algebra.naming import with_names

    current = _exact(program)
    steps = _first_steps(program, current)
    judge = _Judge(lab, tasks, seed, steps)
    if (yield from judge.calibrate(current)):
        while shorter := (yield from judge.first_harmless(_untried(current, steps))):
            current = _exact(shorter)
        current = with_names(current)
        current = (yield from judge.first_harmless(_roundings(current, program))) or current
        current = judge.rescaled(current)
    else:
        steps.append(Step("keep the rest, as it diverges at every rate", len(current.statements)))
    current = with_names(current)
    steps.append(Step("name the constants and slots", len(current.statements)))
    return _result(current, steps)


# SymPy is imported inside these functions, since reading a run's records needs none of it.
def _exact(program: Program) -> Program:
    from optevo.dsl.algebra.exact import simplify_exact

    return replace(simplify_exact(program, _ALGEBRA_SECONDS), name=program.name)


def _result(program: Program, steps: list[Step]) -> Simplification:
    from optevo.dsl.algebra.relatives import relative

    return Simplification(str(program), steps, relative(program).description)


def _first_steps(given: Program, simple: Program) -> list[Step]:
    return [
        Step("as given", len(given.statements)),
        Step("rewrite exactly", len(simple.statements)),
    ]


@dataclass
class _Judge:
    """Compares variants with the original on paired seeds, each at its own best rate."""

    lab: Lab
    tasks: Sequence[str]
    seed: int
    steps: list[Step]
    original: list[tuple[Setting, list[float]]] = field(default_factory=list)
    drift: float = 1.0
    """By how much the best rate of the variant last accepted is above the original's."""

    def calibrate(self, program: Program) -> Procedure[bool]:
        start = Setting(shrink=None)
        self.original = yield [self._train(program, task, start, wide=True) for task in self.tasks]
        return all(max(losses) < float("inf") for _, losses in self.original)

    def first_harmless(self, variants: Iterable[tuple[str, Program]]) -> Procedure[Program | None]:
        for description, variant in variants:
            if len(self.steps) > _MAX_TRIES:
                break
            found, drift = yield from self._measure(variant)
            harmless = found.verdict != "worse" and found.gain > -TOLERANCE
            self.steps.append(Step(description, len(variant.statements), found, harmless))
            if harmless:
                self.drift = drift
                return variant
        return None

    def rescaled(self, program: Program) -> Program:
        """As far from its best rate as the original was. A factor of 2 is within the noise."""
        return program if 0.5 <= self.drift <= 2 else scaled(program, rounded(self.drift, 2))

    def _measure(self, variant: Program) -> Procedure[tuple[Effect, float]]:
        """The cheapest task goes first, and spares the others where it shows plain harm."""
        starts = [setting for setting, _ in self.original]
        runs = [self._train(variant, *pair) for pair in zip(self.tasks, starts, strict=True)]
        results = yield runs[:1]
        if self._effect(results).gain > -6 * TOLERANCE:
            results += yield runs[1:]
        found = Setting.middle([setting for setting, _ in results])
        return self._effect(results), found.scale / Setting.middle(starts[: len(results)]).scale

    def _effect(self, results: Sequence[tuple[Setting, list[float]]]) -> Effect:
        before = [losses for _, losses in self.original[: len(results)]]
        return effect(before, [losses for _, losses in results], TOLERANCE / 2)

    def _train(
        self, program: Program, task: str, setting: Setting, *, wide: bool = False
    ) -> Procedure[tuple[Setting, list[float]]]:
        trials = self.lab.trials(program, [task], Purpose.SIMPLIFYING.seeds(self.seed, _SEEDS + 2))
        tuner = Tuner(program, trials[:2])
        if wide:
            setting = yield from tuner.rate(setting, 4, reach=3)
        setting = yield from tuner.rate(setting, 2)
        return setting, [result.loss for result in (yield tuner.trials(setting, trials[2:]))]


def _untried(program: Program, steps: Sequence[Step]) -> Iterator[tuple[str, Program]]:
    """A cut that has failed is not tried again after each other one that succeeds."""
    from optevo.funnel.ablations import ablations

    last = max(index for index, step in enumerate(steps) if step.kept)
    failed = [step.description for step in steps[:last] if not step.kept]
    for each in ablations(program):
        if each.description in failed:
            failed.remove(each.description)
        else:
            yield each.description, each.program


def _roundings(named: Program, given: Program) -> list[tuple[str, Program]]:
    """Of the constants that had no name. A number near 1 is rounded in its distance from 1."""
    free = {name: value for name, value in named.constants if name not in dict(given.constants)}
    variants = {}
    for digits in (1, 2, 3):
        values = {
            name: round(1 - rounded(1 - x, digits), 9) if 0.5 < x < 1.5 else rounded(x, digits)
            for name, x in free.items()
        }
        if changed := [f"{name} to {x:g}" for name, x in values.items() if x != free[name]]:
            variants[f"round {', '.join(changed)}"] = named.with_constants(**values)
    return list(variants.items())
