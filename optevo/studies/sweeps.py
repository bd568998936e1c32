"""How a program's loss depends on the batch size, and on its learning rate and weight decay."""

from dataclasses import dataclass, replace
from itertools import product

from optevo.configs.schema import Config, Sweep
from optevo.dsl.program import Program
from optevo.dsl.rewrite import SCALE
from optevo.errors import InputError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.training.contestant import ProgramContestant
from optevo.training.procedure import Procedure
from optevo.training.setting import Setting, rounded
from optevo.training.trial import Purpose, Trial
from optevo.training.tuning import FIRST_SHRINK, Tuner
from optevo.workers import settings
from optevo.workers.lab import Lab

_SEEDS = 3
_RATES = [2.0**n for n in range(-3, 4)]
_DECAYS = [0.0, *(4.0**n for n in range(-2, 3))]


@dataclass(frozen=True)
class Point:
    """One program at one setting.

    Attributes:
        lr: The peak rate, times any factor that tuning put on the update.
        weight_decay: For each unit of that `lr`.
        cell: The places of its rate and of its decay in a sensitivity map.
    """

    program: str
    batch_size: int
    steps: int
    lr: float
    weight_decay: float
    losses: list[float]
    cell: tuple[int, int] | None = None


@dataclass(frozen=True)
class SweepRecord:
    kind: str
    task: str
    points: list[Point]


def run_sweep(lab: Lab, config: Config, sweep: Sweep) -> SweepRecord:
    """Run a sweep, and add it to those that the store holds."""
    lab.prepare([sweep.task])
    study = _Study(config, sweep, lab.facts[sweep.task])
    of_program = study.batch_sizes if sweep.kind == "batch" else study.sensitivity

    def of_all() -> Procedure[list[Point]]:
        lines = yield [of_program(settings.program(config, name)) for name in sweep.programs]
        return [point for line in lines for point in line]

    record = SweepRecord(sweep.kind, sweep.task, lab.run(of_all(), f"{sweep.kind} sweep"))
    lab.store.add_to("sweeps", list[SweepRecord], record)
    return record


@dataclass(frozen=True)
class _Study:
    config: Config
    sweep: Sweep
    facts: TaskFacts

    def batch_sizes(self, program: Program) -> Procedure[list[Point]]:
        """Tuned at each size, starting from what suited the size below."""
        points: list[Point] = []
        setting = Setting()
        for size in self._sizes():
            steps = max(self.sweep.examples // size, 1) if self.sweep.examples else self.facts.steps
            tuner = self._tuner(program, steps, size)
            setting = yield from self._tune(tuner, setting, wide=not points)
            points.append((yield from self._point(tuner, setting, _SEEDS)))
        return points

    def sensitivity(self, program: Program) -> Procedure[list[Point]]:
        """A grid around the tuned setting, with the same span for every program."""
        tuner = self._tuner(program, self.facts.steps, self.facts.batch_size)
        best = yield from self._tune(tuner, Setting(), wide=True)
        cells = list(product(range(len(_RATES)), range(len(_DECAYS))))
        shrink = best.decay or FIRST_SHRINK
        grid = [
            replace(best, scale=best.scale * _RATES[i], decay=shrink * _RATES[i] * _DECAYS[j])
            for i, j in cells
        ]
        points = yield [self._point(tuner, setting, 2) for setting in grid]
        return [replace(point, cell=cell) for point, cell in zip(points, cells, strict=True)]

    def _sizes(self) -> list[int]:
        full = self.facts.examples
        if not self.sweep.batch_sizes:  # A task that makes its own batches has no full one.
            return [4**n for n in range(16) if 4**n < (full or 1025)] + [full] * bool(full)
        if full and max(self.sweep.batch_sizes) > full:
            raise InputError(f"task {self.facts.name!r} has {full:,} examples; no batch is larger")
        return sorted(set(self.sweep.batch_sizes))

    def _tuner(self, program: Program, steps: int, size: int) -> Tuner:
        seed = Purpose.TUNING.seeds(self.config.seed, 1)[0]
        changed = None if size == self.facts.batch_size else size
        return Tuner(program, [Trial(ProgramContestant(program), self.facts.name, seed, steps, changed)])

    def _tune(self, tuner: Tuner, start: Setting, *, wide: bool) -> Procedure[Setting]:
        return tuner.tune(start, wide=wide, betas=tuner.program.name == settings.BASELINE)

    def _point(self, tuner: Tuner, setting: Setting, seeds: int) -> Procedure[Point]:
        like = [
            replace(tuner.like[0], seed=s) for s in Purpose.VERDICT.seeds(self.config.seed, seeds)
        ]
        trials = tuner.trials(setting, like)
        losses = [result.loss for result in (yield trials)]
        program, size = trials[0].contestant.rule, trials[0].batch_size or self.facts.batch_size
        lr, steps = program.lr * dict(program.constants).get(SCALE, 1.0), trials[0].steps
        decay = rounded((setting.decay or 0.0) / (lr * steps))
        return Point(program.name, size, steps, rounded(lr), decay, losses)
