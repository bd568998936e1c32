"""One rung: tune every contestant alike, train on fresh seeds, and compare with AdamW."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from optevo.configs.schema import Config, Rung
from optevo.dsl.analysis.cost import is_steady
from optevo.dsl.analysis.measures import state_size
from optevo.dsl.library import BUILT_IN
from optevo.funnel.judging import Judge
from optevo.proxy_tasks.catalog import TASKS, VARIANTS, VARIED
from optevo.proxy_tasks.facts import TaskFacts
from optevo.store.funnel_records import Entrant, RungRecord, Score, Standing
from optevo.training.contestant import Contestant, ProgramContestant
from optevo.training.gain import Baseline, measure_baseline
from optevo.training.procedure import Procedure, attempt, each_of
from optevo.training.setting import Setting
from optevo.training.trial import Purpose, Trial
from optevo.training.tuning import Tuner

CURVE_POINTS = 5

_FEWEST_SEEDS = 3
_TRIALS_PER_LENGTH = 6
_NEW_REGIME = 4
_TURNS, _TURN_STEPS, _TURN_FLOPS = 5, 40, 5e8
"""A turn of a timing has at least that many steps and operations, unless the run is shorter."""


class _Scores(NamedTuple):
    """On each task. Only a candidate has a second set."""

    tuned: list[Score]
    rate_only: list[Score]


@dataclass(frozen=True)
class Contest:
    """A rung about to be run.

    Attributes:
        below: The rung before, from which tuning starts.
        test: Whether this is the last rung, whose table alone reads the test split.
        all_seeds: Whether to spend all the seeds on everyone, even where a verdict is clear.
    """

    config: Config
    facts: Mapping[str, TaskFacts]
    scale: int
    rung: Rung
    below: RungRecord | None = None
    test: bool = False
    all_seeds: bool = False

    @property
    def seeds(self) -> list[int]:
        return Purpose.VERDICT.seeds(self.config.seed, self.rung.seeds)

    @property
    def tuned(self) -> bool:
        return bool(self.rung.tuning_seeds) or not self.below

    def run(self, entrants: Sequence[Entrant]) -> Procedure[RungRecord]:
        """The first is AdamW, without which there is no rung. Any other may be lost alone."""
        half = max(math.ceil(self.rung.seeds / 2), _FEWEST_SEEDS)
        first = self.seeds if self.all_seeds else self.seeds[:half]
        found = yield from self._scores(entrants, first, {})
        record = yield from self._judged(entrants, found)
        undecided = [s.name for s in record.standings if s.effect.verdict == "undecided"]
        still_open = [e for e in entrants if e.role == "candidate" and e.name in undecided]
        if still_open and first != self.seeds:
            found |= yield from self._scores([entrants[0], *still_open], self.seeds, found)
            record = yield from self._judged(entrants, found)
        return record

    def _scores(
        self, entrants: Sequence[Entrant], seeds: list[int], earlier: Mapping[str, _Scores | str]
    ) -> Procedure[dict[str, _Scores | str]]:
        """Whoever has `earlier` scores keeps their settings."""

        def tuned(entrant: Entrant, task: str, *, in_full: bool) -> Procedure[Score]:
            setting = yield from self._setting(entrant, task, in_full=in_full)
            return (yield from self._score(entrant, task, setting, seeds))

        def of(entrant: Entrant) -> Procedure[_Scores]:
            if isinstance(known := earlier.get(entrant.name), _Scores):
                rows = [[self._score(entrant, s.task, s.setting, seeds) for s in x] for x in known]
            else:
                tasks, is_candidate = self.rung.tasks, entrant.role == "candidate"
                in_full = self.config.funnel.tune_decay or not is_candidate
                plain = [tuned(entrant, task, in_full=False) for task in tasks]
                rows = [[tuned(entrant, task, in_full=in_full) for task in tasks]]
                rows.append(plain * (is_candidate and in_full))
            return _Scores(*(yield list(map(each_of, rows))))

        found = yield [of(entrants[0]), *(attempt(of(each)) for each in entrants[1:])]
        return {entrant.name: each for entrant, each in zip(entrants, found, strict=True)}

    def _judged(
        self, entrants: Sequence[Entrant], found: Mapping[str, _Scores | str]
    ) -> Procedure[RungRecord]:
        failures = {name: each for name, each in found.items() if isinstance(each, str)}
        scores = {name: each for name, each in found.items() if isinstance(each, _Scores)}
        by_task = zip(*(row for each in scores.values() for row in each if row), strict=True)
        measured = yield [self._baseline(entrants[0], each) for each in by_task]
        baselines = dict(zip(self.rung.tasks, measured, strict=True))
        judge, roles = (
            Judge.of(self.config, self.rung, baselines),
            {e.name: e.role for e in entrants},
        )
        plain = [judge.standing(name, each.tuned) for name, each in scores.items()]
        references = [each for each in plain if roles[each.name] == "reference"]

        def in_full(own: Standing) -> Standing:
            if rate_only := scores[own.name].rate_only:
                alone = judge.with_leads(judge.standing(own.name, rate_only), references)
                own = replace(own, rate_only=alone)
            return judge.with_leads(own, references) if roles[own.name] == "candidate" else own

        scales = {task: self._measured_scale(task) for task in self.rung.tasks}
        standings = list(map(in_full, plain))
        return RungRecord(
            self.scale, scales, self.seeds, self.tuned, standings, baselines, failures
        )

    def _setting(self, entrant: Entrant, task: str, *, in_full: bool) -> Procedure[Setting]:
        tuner, carried = self._tuner(entrant, task), self._carried(entrant, task, in_full=in_full)
        if carried and not self.tuned:
            return carried
        is_new = (
            bool(carried) and in_full and is_new_regime(self.config, self.facts, self.scale, task)
        )
        carried = None if is_new else carried
        start = carried or (yield from tuner.scan(Setting(decay=0.0 if in_full else None)))
        if not in_full:
            return (yield from tuner.rate_between(start))
        constants = entrant.role == "gate" or self.config.funnel.tune_betas
        start = yield from tuner.afresh(start, constants=constants)
        trials = self.rung.tuning_trials * (1 + is_new)
        return (yield from tuner.tune(start, trials, constants=constants))

    def _score(
        self, entrant: Entrant, task: str, setting: Setting, seeds: list[int]
    ) -> Procedure[Score]:
        tuner, tensors = self._tuner(entrant, task), self.facts[task].tensors
        tuned, steps = tuner.at(setting), tuner.steps
        per_step = max(self.facts[task].flops / self.facts[task].steps, 1)
        turn = min(steps, max(_TURN_STEPS, round(_TURN_FLOPS / per_step)))
        rule = tuned.rule if isinstance(tuned, ProgramContestant) else None
        if not (rule and is_steady(rule, tensors, turn, steps)):
            turn = steps
        timing = [Trial(tuned, task, seeds[0], steps, probe=turn, timed=_TURNS)]
        runs = verdict_trials(tuned, task, seeds, steps, test=self.test)
        results, timed = yield [each_of(runs), each_of(timing * (entrant.role != "gate"))]
        state = state_size(rule, tensors) if rule else max(x.state or 0.0 for x in results)
        times = timed[0].times if timed else ()
        return Score(task, steps, setting, tuned.identity, results, state, times=times)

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
            setting = yield from tuner.search(setting, _TRIALS_PER_LENGTH, constants=False)
        return (yield from tuner.losses(setting, self.seeds[: len(score.results)]))

    def _tuner(self, entrant: Entrant, task: str) -> Tuner:
        seeds = Purpose.TUNING.seeds(self.config.seed, self.rung.tuning_seeds or 1)
        contestant, steps = entrant.contestant(), self.facts[task].steps * self.rung.stretch
        return Tuner(contestant, task, seeds, steps, traced=_asks_for_tracing(contestant))

    def _carried(self, entrant: Entrant, task: str, *, in_full: bool) -> Setting | None:
        """From the same task on the rung below, or else its family, or else all of that rung."""
        if not (standing := self.below and self.below.standing(entrant.name)):
            return None
        scores = (standing if in_full else standing.rate_only or standing).scores
        settings = {each.task: each.setting for each in scores}
        middle = Setting.middle([settings[name] for name in _nearest(settings, task) or settings])
        return middle if in_full else Setting(middle.scale, None)

    def _measured_scale(self, task: str) -> float:
        if task in TASKS:
            return TASKS[task].scale * self.rung.stretch
        # A user's tasks keep their places from rung to rung.
        lowest = self.config.funnel.ladder()[0][1].tasks
        proxy = self.facts[lowest[min(self.rung.tasks.index(task), len(lowest) - 1)]]
        return self.facts[task].flops / max(proxy.flops, 1) * self.rung.stretch


def verdict_trials(
    tuned: Contestant, task: str, seeds: Sequence[int], steps: int, *, test: bool
) -> list[Trial]:
    trial = partial(Trial, points=CURVE_POINTS, test=test, traced=_asks_for_tracing(tuned))
    return [trial(tuned, task, seed, steps) for seed in seeds]


def _asks_for_tracing(contestant: Contestant) -> bool:
    """A built-in does not, so that it shares its trials with a search's baseline."""
    return isinstance(contestant, ProgramContestant) and contestant.name not in BUILT_IN


def is_new_regime(config: Config, facts: Mapping[str, TaskFacts], scale: int, task: str) -> bool:
    """Whether runs are so much longer, or batches larger, than on the rung below.

    Other averages suit them then. A few trials would not undo the old ones, so tuning starts anew.
    """
    rungs = [rung for _, rung in config.funnel.ladder(scale)]
    steps, batch = facts[task].steps * rungs[-1].stretch, facts[task].batch_size
    return any(
        max(steps / facts[name].steps / below.stretch, batch / facts[name].batch_size)
        >= _NEW_REGIME
        for below in rungs[-2:-1]
        for name in _nearest(below.tasks, task)
    )


def _nearest(tasks: Collection[str], task: str) -> list[str]:
    """The same task, or else those of its family."""
    return [task] if task in tasks else [each for each in tasks if _family(each) == _family(task)]


def _family(task: str) -> str:
    return (VARIED if task in VARIANTS else task).partition("-")[0]
