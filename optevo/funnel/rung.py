"""One rung: tune every contestant alike, train on fresh seeds, and compare with AdamW."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from optevo.configs.schema import Config, Funnel, Rung
from optevo.funnel.judging import standings
from optevo.proxy_tasks.catalog import TASKS
from optevo.proxy_tasks.facts import TaskFacts
from optevo.store.funnel_records import Entrant, RungRecord, Score
from optevo.training.gain import Baseline, measure_baseline
from optevo.training.procedure import Procedure, attempt, each_of
from optevo.training.setting import Setting
from optevo.training.trial import Purpose, Trial
from optevo.training.tuning import Tuner

CURVE_POINTS = 5


def has_betas_tuned(entrant: Entrant, funnel: Funnel) -> bool:
    return entrant.role == "gate" or (entrant.role == "reference" and funnel.tune_betas)


@dataclass(frozen=True)
class Contest:
    """A rung about to be run.

    Attributes:
        below: The rung before, from which tuning starts.
        test: Whether this is the last rung, whose table alone reads the test split.
    """

    config: Config
    facts: Mapping[str, TaskFacts]
    scale: int
    rung: Rung
    below: RungRecord | None = None
    test: bool = False

    @property
    def seeds(self) -> list[int]:
        return Purpose.VERDICT.seeds(self.config.seed, self.rung.seeds)

    @property
    def tuned(self) -> bool:
        return bool(self.rung.tuning_seeds) or not self.below

    def run(self, entrants: Sequence[Entrant]) -> Procedure[RungRecord]:
        """The first is AdamW, without which there is no rung. Any other may be lost alone."""
        tasks = self.rung.tasks
        adamw, *others = (each_of([self._score(e, task) for task in tasks]) for e in entrants)
        found = yield [adamw, *map(attempt, others)]
        named = {entrant.name: each for entrant, each in zip(entrants, found, strict=True)}
        failures = {name: each for name, each in named.items() if isinstance(each, str)}
        scores = {name: each for name, each in named.items() if name not in failures}
        by_task = zip(*scores.values(), strict=True)
        measured = yield [self._baseline(entrants[0], each) for each in by_task]
        baselines = dict(zip(tasks, measured, strict=True))
        references = [each.name for each in entrants if each.role == "reference"]
        judged = standings(scores, baselines, references, self.config.funnel.margin)
        scales = {task: self._measured_scale(task) for task in tasks}
        return RungRecord(self.scale, scales, self.seeds, self.tuned, judged, baselines, failures)

    def _score(self, entrant: Entrant, task: str) -> Procedure[Score]:
        tuner, setting = self._tuner(entrant, task), self._carried(entrant, task)
        if self.tuned or not setting:
            fixed_decay = entrant.role == "candidate" and not self.config.funnel.tune_decay
            start = setting or Setting(decay=None if fixed_decay else 0.0)
            betas = has_betas_tuned(entrant, self.config.funnel)
            setting = yield from tuner.tune(start, wide=not setting, betas=betas)
        tuned, steps = tuner.at(setting), tuner.steps
        results = yield [
            Trial(tuned, task, seed, steps, points=CURVE_POINTS, test=self.test)
            for seed in self.seeds
        ]
        state = tuned.state(self.facts[task].tensors)
        return Score(task, steps, setting, tuned.identity, results, state)

    def _baseline(self, adamw: Entrant, scores: Sequence[Score]) -> Procedure[Baseline]:
        losses_at, rivals = partial(self._losses_at, adamw, scores[0]), [s.losses for s in scores]
        return measure_baseline(losses_at, rivals, self.rung.longest)

    def _losses_at(self, adamw: Entrant, score: Score, length: float) -> Procedure[list[float]]:
        """In a run of another length, with rate and decay tuned for it."""
        if length == 1:
            return score.losses
        tuner, setting = self._tuner(adamw, score.task).longer(length), score.setting
        if self.tuned:
            # A longer run overfits more, and would flatter a rival if left with less decay.
            setting = yield from tuner.decay((yield from tuner.rate(setting, 2**0.5)))
        return (yield from tuner.losses(setting, self.seeds))

    def _tuner(self, entrant: Entrant, task: str) -> Tuner:
        seeds = Purpose.TUNING.seeds(self.config.seed, self.rung.tuning_seeds or 1)
        return Tuner(entrant.contestant(), task, seeds, self.facts[task].steps * self.rung.stretch)

    def _carried(self, entrant: Entrant, task: str) -> Setting | None:
        """From the same task on the rung below, or else its family, or else all of that rung."""
        if not (standing := self.below and self.below.standing(entrant.name)):
            return None
        kin = [each for each in standing.scores if _family(each.task) == _family(task)]
        same = [each for each in kin if each.task == task]
        return Setting.middle([each.setting for each in same or kin or standing.scores])

    def _measured_scale(self, task: str) -> float:
        if task in TASKS:
            return TASKS[task].scale * self.rung.stretch
        # A user's tasks keep their places from rung to rung.
        lowest = self.config.funnel.ladder()[0][1].tasks
        proxy = self.facts[lowest[min(self.rung.tasks.index(task), len(lowest) - 1)]]
        return self.facts[task].flops / max(proxy.flops, 1) * self.rung.stretch


def _family(task: str) -> str:
    return task.partition("-")[0]
