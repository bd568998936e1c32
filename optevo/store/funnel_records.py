"""What a funnel leaves in the store."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

from optevo.configs.schema import Config
from optevo.dsl.parsing.parser import restore
from optevo.dsl.program import WEIGHT_DECAY, Program
from optevo.dsl.rewrite import SCALE
from optevo.training.contestant import Contestant, restored
from optevo.training.gain import Baseline
from optevo.training.outside import OutsideContestant, is_outside
from optevo.training.result import Result
from optevo.training.setting import Setting
from optevo.training.verdict import Effect, SpeedUp


@dataclass(frozen=True)
class Entrant:
    """A contestant's place in a funnel.

    Attributes:
        role: The `gate` is the baseline, AdamW. A `reference` runs on every rung, and a
            `candidate` for as long as it beats the baseline.
        child: Its id, if this run's own search found it.
    """

    name: str
    source: str
    role: Literal["gate", "reference", "candidate"] = "candidate"
    child: int | None = None

    def contestant(self) -> Contestant:
        return restored(self.source, self.name)

    @property
    def program(self) -> Program | None:
        """None for an outside optimizer."""
        return None if is_outside(self.source) else restore(self.source, self.name)


@dataclass(frozen=True)
class Score:
    """One contestant on one task, tuned, on the verdict's seeds.

    Attributes:
        source: The contestant with `setting` baked in.
        state: Numbers of state for each weight.
        times: Its time for a step over AdamW's, in each turn of their timing.
    """

    task: str
    steps: int
    setting: Setting
    source: str
    results: list[Result]
    state: float
    speedup: SpeedUp | None = None
    times: tuple[float, ...] = ()
    time_speedup: SpeedUp | None = None

    @property
    def losses(self) -> list[float]:
        return [result.loss for result in self.results]

    @property
    def loss(self) -> float:
        return fmean(self.losses)

    @property
    def step_seconds(self) -> float:
        """By the quickest run, since a busy machine only ever adds time."""
        return min(result.seconds / max(result.steps, 1) for result in self.results)

    def settings(self, rate: str = "learning_rate") -> dict[str, Any]:
        """What tuning chose, as keywords. `rate` is what a program's `lr` is to be called."""
        if isinstance(found := restored(self.source), OutsideContestant):
            return found.keywords(found.settings)
        tuned = SCALE, WEIGHT_DECAY, *self.setting.constants
        return {rate: found.rule.lr} | {k: v for k, v in found.rule.constants if k in tuned}

    def mean(self, measure: Literal["metric", "test_loss", "test_metric"]) -> float | None:
        values = [getattr(result, measure) for result in self.results]
        return None if None in values else fmean(values)


@dataclass(frozen=True)
class Lead:
    reference: str
    speedup: SpeedUp


@dataclass(frozen=True)
class Standing:
    """One contestant on one rung, against tuned AdamW.

    Attributes:
        effect: Its gain, and the verdict by which it goes on or not.
        speedup: That gain as a speed-up in steps.
        time: Its time for a step over AdamW's.
        time_speedup: Its speed-up in wall time.
        lead: A candidate's speed-up in steps over the reference that is best in steps.
        time_lead: Likewise in wall time.
        rate_only: A candidate as it does with only its learning rate tuned.
    """

    name: str
    scores: list[Score]
    effect: Effect
    speedup: SpeedUp | None
    time: float
    time_speedup: SpeedUp | None = None
    lead: Lead | None = None
    time_lead: Lead | None = None
    rate_only: "Standing | None" = None

    @property
    def state(self) -> float:
        return fmean(score.state for score in self.scores)


@dataclass(frozen=True)
class RungRecord:
    """One rung. AdamW's standing is the first.

    Attributes:
        tasks: Each task's measured training FLOPs, over those of its proxy.
        seeds: Those of the verdict. A contestant whose verdict was clear ran on only the first.
        tuned: False where settings were carried up from the rung below.
        baselines: What the gains on each task were measured against. Version 0.4.0 had none.
        failures: Why the machine lost each contestant that has no standing for that reason.
    """

    scale: int
    tasks: dict[str, float]
    seeds: list[int]
    tuned: bool
    standings: list[Standing]
    baselines: dict[str, Baseline] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def all_standings(self) -> list[Standing]:
        """With those of candidates that have only their rate tuned."""
        return [each for own in self.standings for each in (own, own.rate_only) if each]

    def standing(self, name: str) -> Standing | None:
        return next((each for each in self.standings if each.name == name), None)


@dataclass
class FunnelRecord:
    """A funnel's plan, which is enough to resume it, and the rungs that it has finished.

    Attributes:
        number: Counts the run's funnels from 1, as they were begun.
        turn: Highest in the funnel that a command took up last.
        ranking: The candidates that have run, best first.
        known: What built-in the best candidate is, if it is one under another name.
    """

    number: int
    turn: int
    config: Config
    entrants: list[Entrant]
    up_to: float
    rungs: list[RungRecord] = field(default_factory=list)
    ranking: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    known: dict[str, str] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        """Whether it has reached its last rung, or its last candidate has dropped out."""
        planned = self.config.funnel.ladder(self.up_to)
        return len(self.rungs) >= len(planned) or not self.left(self.rungs)

    def left(self, below: Sequence[RungRecord]) -> list[Entrant]:
        """Who runs on the rung above these. Nobody does once all the candidates are out."""
        won = [s.name for r in below[-1:] for s in r.standings if s.effect.verdict == "better"]
        out = [e for e in self.entrants if below and e.role == "candidate" and e.name not in won]
        left = [each for each in self.entrants if each not in out]
        return left if not out or any(each.role == "candidate" for each in left) else []

    @property
    def failures(self) -> dict[str, str]:
        return {name: cause for rung in self.rungs for name, cause in rung.failures.items()}

    @property
    def ranked(self) -> list[Entrant]:
        return [each for name in self.ranking for each in self.entrants if each.name == name]

    def standings(self, name: str) -> list[tuple[RungRecord, Standing]]:
        return [(rung, each) for rung in self.rungs if (each := rung.standing(name))]

    def tuned(self, entrant: Entrant) -> Entrant:
        """As it was trained on a task of its highest rung.

        That is the task that wanted least decay, since too much does more harm elsewhere, and of
        equals the one with the middle rate.
        """
        if not (ran := self.standings(entrant.name)):
            return entrant
        scores = sorted(ran[-1][1].scores, key=lambda each: each.setting.scale)
        least = min(each.setting.decay or 0 for each in scores)
        chosen = [each for each in scores if (each.setting.decay or 0) == least]
        return replace(entrant, source=chosen[(len(chosen) - 1) // 2].source)
