"""One rung: tune every contestant alike, train on fresh seeds, and compare with AdamW."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, geometric_mean

from optevo.configs.schema import Config, Rung
from optevo.dsl.analysis.measures import state_size
from optevo.funnel.record import CURVE_POINTS, Contestant, RungRecord, Showing, Standing
from optevo.proxy_tasks.catalog import TASKS
from optevo.proxy_tasks.facts import TaskFacts
from optevo.training.contestant import ProgramContestant
from optevo.training.gain import effect
from optevo.training.procedure import Procedure
from optevo.training.setting import Setting
from optevo.training.speedup import SpeedUp, speedup
from optevo.training.trial import Purpose, Trial
from optevo.training.tuning import Tuner


@dataclass(frozen=True)
class Contest:
    """A rung about to be run.

    Attributes:
        below: The rung before, from which tuning starts.
        test: Whether this is the last rung, whose table alone reads the test split.
        speedups: Whether to spend runs of AdamW on measuring speed-ups.
    """

    config: Config
    facts: Mapping[str, TaskFacts]
    scale: int
    rung: Rung
    below: RungRecord | None = None
    test: bool = False
    speedups: bool = True

    @property
    def seeds(self) -> list[int]:
        return Purpose.VERDICT.seeds(self.config.seed, self.rung.seeds)

    @property
    def tuned(self) -> bool:
        return bool(self.rung.tuning_seeds) or not self.below

    def run(self, contestants: Sequence[Contestant]) -> Procedure[RungRecord]:
        """The first contestant is the gate."""
        by_task = yield [self._on_task(task, contestants) for task in self.rung.tasks]
        showings = [list(each) for each in zip(*by_task, strict=True)]
        standings = [
            self._standing(contestant.name, own, showings[0])
            for contestant, own in zip(contestants, showings, strict=True)
        ]
        scales = {task: self._measured_scale(task) for task in self.rung.tasks}
        return RungRecord(self.scale, scales, self.seeds, self.tuned, standings)

    def _on_task(self, task: str, contestants: Sequence[Contestant]) -> Procedure[list[Showing]]:
        showings: list[Showing] = yield [self._show(task, each) for each in contestants]
        if not self.speedups:
            return showings
        baseline_at = partial(self._baseline_at, contestants[0], showings[0])
        found = yield [speedup(each.loss, baseline_at, self.rung.longest) for each in showings]
        return [replace(each, speedup=one) for each, one in zip(showings, found, strict=True)]

    def _show(self, task: str, contestant: Contestant) -> Procedure[Showing]:
        steps = self.facts[task].steps * self.rung.stretch
        tuner, setting = self._tuner(contestant, task, steps), self._carried(contestant, task)
        if self.tuned:
            betas = contestant.has_betas_tuned(self.config.funnel)
            setting = yield from tuner.tune(setting, wide=not self.below, betas=betas)
        program = ProgramContestant(tuner.program).with_setting(setting, steps).rule
        results = yield [
            Trial(
                ProgramContestant(program), task, seed, steps, points=CURVE_POINTS, test=self.test
            )
            for seed in self.seeds
        ]
        state = state_size(program, self.facts[task].tensors)
        return Showing(task, steps, setting, str(program), results, state)

    def _baseline_at(self, gate: Contestant, showing: Showing, length: float) -> Procedure[float]:
        """AdamW's mean loss in a run of another length, with rate and decay tuned for it."""
        if length == 1:
            return showing.loss
        steps = max(round(showing.steps * length), 1)
        tuner, setting = self._tuner(gate, showing.task, steps), showing.setting
        if self.tuned:
            # A longer run overfits more, and would flatter a rival if left with less decay.
            setting = yield from tuner.decay((yield from tuner.rate(setting, 2**0.5)))
        program = ProgramContestant(tuner.program).with_setting(setting, steps).rule
        results = yield [
            Trial(ProgramContestant(program), showing.task, seed, steps) for seed in self.seeds
        ]
        return fmean(result.loss for result in results)

    def _tuner(self, contestant: Contestant, task: str, steps: int) -> Tuner:
        program = contestant.program()
        seeds = Purpose.TUNING.seeds(self.config.seed, self.rung.tuning_seeds or 1)
        return Tuner(
            program, [Trial(ProgramContestant(program), task, seed, steps) for seed in seeds]
        )

    def _carried(self, contestant: Contestant, task: str) -> Setting:
        """From the same task on the rung below, or else its family, or else all of that rung."""
        standing = self.below and self.below.standing(contestant.name)
        if not standing:
            fixed_decay = contestant.role == "candidate" and not self.config.funnel.tune_decay
            return Setting(decay=None if fixed_decay else 0.0)
        kin = [each for each in standing.showings if _family(each.task) == _family(task)]
        same = [each for each in kin if each.task == task]
        return Setting.middle([each.setting for each in same or kin or standing.showings])

    def _standing(self, name: str, own: list[Showing], gate: list[Showing]) -> Standing:
        losses = [[showing.losses for showing in each] for each in (gate, own)]
        speedups = [showing.speedup for showing in own if showing.speedup]
        pairs = zip(own, gate, strict=True)
        times = [(a.step_seconds or 1e-9) / (b.step_seconds or 1e-9) for a, b in pairs]
        return Standing(
            name,
            own,
            effect(losses[0], losses[1], self.config.funnel.margin),
            SpeedUp.mean(speedups) if len(speedups) == len(own) else None,
            geometric_mean(times),
        )

    def _measured_scale(self, task: str) -> float:
        if task in TASKS:
            return TASKS[task].scale * self.rung.stretch
        # A user's tasks keep their places from rung to rung.
        lowest = self.config.funnel.ladder()[0][1].tasks
        proxy = self.facts[lowest[min(self.rung.tasks.index(task), len(lowest) - 1)]]
        return self.facts[task].flops / max(proxy.flops, 1) * self.rung.stretch


def _family(task: str) -> str:
    return task.partition("-")[0]
