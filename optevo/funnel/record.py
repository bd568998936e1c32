"""What a funnel leaves in the store."""

from dataclasses import dataclass, field, replace
from statistics import fmean, median_low
from typing import Any, Literal

from optevo.configs.loading import checked
from optevo.configs.schema import Config, Funnel
from optevo.dsl.parsing.parser import parse
from optevo.dsl.program import Program
from optevo.training.contestant import ProgramContestant
from optevo.training.gain import Effect, gain
from optevo.training.result import Result
from optevo.training.setting import Setting
from optevo.training.speedup import SpeedUp
from optevo.training.trial import Trial

CURVE_POINTS = 5


@dataclass(frozen=True)
class Contestant:
    """A program in a funnel.

    Attributes:
        role: The `gate` is AdamW. A `reference` runs on every rung, and a `candidate` for as long
            as it beats the gate.
        child: Its id, if this run's own search found it.
    """

    name: str
    source: str
    role: Literal["gate", "reference", "candidate"]
    child: int | None = None

    @staticmethod
    def of(program: Program) -> "Contestant":
        return Contestant(program.name, str(program), "candidate")

    def program(self) -> Program:
        return parse(self.source, self.name)

    def has_betas_tuned(self, funnel: Funnel) -> bool:
        return self.role == "gate" or (self.role == "reference" and funnel.tune_betas)


@dataclass(frozen=True)
class Showing:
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

    def trials(self, name: str, seeds: list[int]) -> list[Trial]:
        program = parse(self.source, name)
        test = any(result.test_loss is not None for result in self.results)
        return [
            Trial(ProgramContestant(program), self.task, s, self.steps, None, CURVE_POINTS, test)
            for s in seeds
        ]


@dataclass(frozen=True)
class Standing:
    """One contestant on one rung. `effect` and `time` are against tuned AdamW."""

    name: str
    showings: list[Showing]
    effect: Effect
    speedup: SpeedUp | None
    time: float

    @property
    def state(self) -> float:
        return fmean(showing.state for showing in self.showings)

    @property
    def losses(self) -> list[list[float]]:
        return [showing.losses for showing in self.showings]


@dataclass(frozen=True)
class RungRecord:
    """One rung. The gate's standing is the first.

    Attributes:
        tasks: Each task's measured training FLOPs, over those of its proxy.
        tuned: False where settings were carried up from the rung below.
    """

    scale: int
    tasks: dict[str, float]
    seeds: list[int]
    tuned: bool
    standings: list[Standing]

    def standing(self, name: str) -> Standing | None:
        return next((each for each in self.standings if each.name == name), None)


@dataclass
class FunnelRecord:
    """A funnel's plan, which is enough to resume it, and the rungs that it has finished."""

    config: dict[str, Any]
    contestants: list[Contestant]
    up_to: float
    rungs: list[RungRecord] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def margin(self) -> float:
        return float(self.config["funnel"]["margin"])

    def checked_config(self, run: object) -> Config:
        """`run` is what an error calls the run that holds this record."""
        return checked(self.config, f"{run}: the funnel's config")

    def last(self, name: str) -> tuple[RungRecord, Standing] | None:
        """The highest rung that a contestant ran on."""
        return next(((r, s) for r in reversed(self.rungs) if (s := r.standing(name))), None)

    def ranking(self) -> list[Contestant]:
        """The candidates that have run: by rungs won, then by tasks won against each other.

        The mean gain only breaks ties, since one erratic task can decide it.
        """
        candidates = [each for each in self.contestants if each.role == "candidate"]
        ran = {each: last for each in candidates if (last := self.last(each.name))}

        def merit(contestant: Contestant) -> tuple[int, bool, int, float]:
            found = [s.effect for rung in self.rungs if (s := rung.standing(contestant.name))]
            won = sum(each.verdict == "better" for each in found)
            rung, own = ran[contestant]
            rivals = [standing for reached, standing in ran.values() if reached is rung]
            pairs = (p for r in rivals for p in zip(own.showings, r.showings, strict=True))
            duels = sum(gain(theirs.loss, mine.loss) > self.margin for mine, theirs in pairs)
            # One that diverged on a seed is `worse`, even where its mean gain is the highest.
            return won, own.effect.verdict != "worse", duels, own.effect.gain

        return sorted(ran, key=merit, reverse=True)

    def tuned(self, contestant: Contestant) -> Program:
        """With the settings from its highest rung baked in.

        The decay is the least that any task there wanted, since too much does more harm elsewhere.
        """
        last = self.last(contestant.name)
        if not last:
            return contestant.program()
        showings = last[1].showings
        setting = Setting.middle([showing.setting for showing in showings])
        if setting.decay:
            setting = replace(setting, decay=min(each.setting.decay or 0 for each in showings))
        return (
            ProgramContestant(contestant.program())
            .with_setting(setting, median_low(each.steps for each in showings))
            .rule
        )
