"""What a funnel leaves in the store."""

from dataclasses import dataclass, field, replace
from statistics import fmean, median_low
from typing import Literal

from optevo.configs.schema import Config
from optevo.dsl.parsing.parser import parse
from optevo.dsl.program import Program
from optevo.training.contestant import ProgramContestant
from optevo.training.gain import Baseline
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

    def contestant(self) -> ProgramContestant:
        return ProgramContestant(parse(self.source, self.name))


@dataclass(frozen=True)
class Score:
    """One contestant on one task, tuned, on the verdict's seeds.

    Attributes:
        source: The program with `setting` baked in.
        state: Numbers of state for each weight.
    """

    task: str
    steps: int
    setting: Setting
    source: str
    results: list[Result]
    state: float
    speedup: SpeedUp | None = None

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

    def mean(self, measure: Literal["metric", "test_loss", "test_metric"]) -> float | None:
        values = [getattr(result, measure) for result in self.results]
        return None if None in values else fmean(values)


@dataclass(frozen=True)
class Standing:
    """One contestant on one rung. `effect`, `speedup` and `time` are against tuned AdamW.

    Attributes:
        beaten_by: The references that are better than both it and AdamW.
    """

    name: str
    scores: list[Score]
    effect: Effect
    speedup: SpeedUp | None
    time: float
    beaten_by: tuple[str, ...] = ()

    @property
    def state(self) -> float:
        return fmean(score.state for score in self.scores)


@dataclass(frozen=True)
class RungRecord:
    """One rung. AdamW's standing is the first.

    Attributes:
        tasks: Each task's measured training FLOPs, over those of its proxy.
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

    def standing(self, name: str) -> Standing | None:
        return next((each for each in self.standings if each.name == name), None)


@dataclass
class FunnelRecord:
    """A funnel's plan, which is enough to resume it, and the rungs that it has finished.

    Attributes:
        number: Counts the run's funnels from 1, as they were begun.
        turn: Highest in the funnel that a command took up last.
        ranking: The candidates that have run, best first.
    """

    number: int
    turn: int
    config: Config
    entrants: list[Entrant]
    up_to: float
    rungs: list[RungRecord] = field(default_factory=list)
    ranking: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return len(self.rungs) >= len(self.config.funnel.ladder(self.up_to))

    @property
    def failures(self) -> dict[str, str]:
        return {name: cause for rung in self.rungs for name, cause in rung.failures.items()}

    @property
    def ranked(self) -> list[Entrant]:
        return [each for name in self.ranking for each in self.entrants if each.name == name]

    def standings(self, name: str) -> list[tuple[RungRecord, Standing]]:
        return [(rung, each) for rung in self.rungs if (each := rung.standing(name))]

    def tuned(self, entrant: Entrant) -> Program:
        """With the settings from its highest rung baked in.

        The decay is the least that any task there wanted, since too much does more harm elsewhere.
        """
        if not (ran := self.standings(entrant.name)):
            return entrant.contestant().rule
        scores = ran[-1][1].scores
        setting = Setting.middle([score.setting for score in scores])
        if setting.decay:
            setting = replace(setting, decay=min(each.setting.decay or 0 for each in scores))
        return entrant.contestant().with_setting(setting, median_low(s.steps for s in scores)).rule
