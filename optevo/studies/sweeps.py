"""How a program's loss depends on the batch size, and on its learning rate and weight decay."""

from dataclasses import dataclass, replace
from itertools import product

from optevo.configs.schema import BASELINE, Config, Sweep
from optevo.dsl.program import LR
from optevo.dsl.rewrite import SCALE
from optevo.errors import InputError
from optevo.proxy_tasks.facts import TaskFacts
from optevo.store.study_records import Point, SweepRecord
from optevo.training.contestant import Contestant, restored
from optevo.training.procedure import Procedure, each_of
from optevo.training.setting import Setting, rounded
from optevo.training.trial import Purpose
from optevo.training.tuning import Tuner
from optevo.workers.lab import Lab

_SEEDS, _TRIALS, _USUAL_DECAY = 3, 16, 0.3
_RATES = [2.0**n for n in range(-3, 4)]
_DECAYS = [0.0, *(4.0**n for n in range(-2, 3))]


def run_sweep(lab: Lab, config: Config, sweep: Sweep) -> SweepRecord:
    """Run a sweep, and add it to those that the store holds."""
    lab.prepare([sweep.task])
    study = _Study(config, sweep, lab.facts[sweep.task])
    of_program = study.batch_sizes if sweep.kind == "batch" else study.sensitivity
    contestants = [restored(config.programs[name], name) for name in sweep.programs]
    lab.admit(contestants, [sweep.task])
    lines = lab.run(each_of(list(map(of_program, contestants))), f"{sweep.kind} sweep")
    record = SweepRecord(sweep.kind, sweep.task, [point for line in lines for point in line])
    lab.store.add(record)
    return record


@dataclass(frozen=True)
class _Study:
    config: Config
    sweep: Sweep
    facts: TaskFacts

    def batch_sizes(self, contestant: Contestant) -> Procedure[list[Point]]:
        """Tuned at each size, starting from what suited the size below."""
        points: list[Point] = []
        setting = Setting()
        for size in self._sizes():
            steps = max(self.sweep.examples // size, 1) if self.sweep.examples else self.facts.steps
            tuner = self._tuner(contestant, steps, size)
            setting = setting if points else (yield from tuner.scan(setting))
            setting = yield from tuner.tune(setting, _TRIALS, constants=self._constants(tuner))
            points.append((yield from self._point(tuner, setting, _SEEDS)))
        return points

    def sensitivity(self, contestant: Contestant) -> Procedure[list[Point]]:
        """A grid around the tuned setting, with the same span for every program."""
        tuner = self._tuner(contestant, self.facts.steps, self.facts.batch_size)
        start = yield from tuner.scan(Setting())
        best = yield from tuner.tune(start, _TRIALS, constants=self._constants(tuner))
        cells = list(product(range(len(_RATES)), range(len(_DECAYS))))
        decay = best.decay or _USUAL_DECAY
        grid = [
            replace(best, scale=best.scale * _RATES[i], decay=decay * _RATES[i] * _DECAYS[j])
            for i, j in cells
        ]
        points = yield [self._point(tuner, setting, 2) for setting in grid]
        return [replace(point, cell=cell) for point, cell in zip(points, cells, strict=True)]

    def _sizes(self) -> list[int]:
        full = self.facts.examples
        if not self.sweep.batch_sizes:  # A task that makes its own batches has no full one.
            first = self.facts.library == "torch"  # PyTorch's batch norm refuses a batch of 1.
            return [4**n for n in range(first, 16) if 4**n < (full or 1025)] + [full] * bool(full)
        if full and max(self.sweep.batch_sizes) > full:
            raise InputError(f"task {self.facts.name!r} has {full:,} examples; no batch is larger")
        return sorted(set(self.sweep.batch_sizes))

    def _tuner(self, contestant: Contestant, steps: int, size: int) -> Tuner:
        seeds = Purpose.TUNING.seeds(self.config.seed, 2)
        changed = None if size == self.facts.batch_size else size
        return Tuner(contestant, self.facts.name, seeds, steps, changed)

    def _constants(self, tuner: Tuner) -> bool:
        return self.config.funnel.tune_betas or tuner.contestant.name == BASELINE

    def _point(self, tuner: Tuner, setting: Setting, seeds: int) -> Procedure[Point]:
        losses = yield from tuner.losses(setting, Purpose.VERDICT.seeds(self.config.seed, seeds))
        tuned, size = tuner.at(setting), tuner.batch_size or self.facts.batch_size
        lr = tuned.settings[LR] * tuned.settings.get(SCALE, 1.0)
        decay = rounded(tuned.decays * (setting.decay or 0.0) / (lr * tuner.steps))
        return Point(tuned.name, size, tuner.steps, rounded(lr), decay, losses)
