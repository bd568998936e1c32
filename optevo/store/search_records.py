"""What a search leaves in the store."""

from dataclasses import dataclass, field
from typing import Literal

from optevo.configs.schema import Finalists
from optevo.dsl.parsing.parser import restore
from optevo.dsl.program import Program
from optevo.store.funnel_records import Entrant
from optevo.store.study_records import Simplification
from optevo.training.gain import Baseline
from optevo.training.setting import Setting

Outcome = Literal["cached", "ok", "stopped", "rejected", "diverged", "failed"]
"""Each child has exactly one.

`cached`: equivalent to an earlier child. `ok`: trained to the end. `stopped`: fell at a hurdle.
`rejected`: failed the probe, or did just what its parent did.
`diverged`: blew up. `failed`: lost to the machine.
"""

BORROWED = "borrow "
"""Begins the name of a mutation that took a part from the program whose name follows."""


@dataclass(frozen=True)
class Term:
    """One of the runs that make up a child's fitness.

    Attributes:
        baseline: Tuned AdamW on this task and seed.
        weight: Its share of the fitness. Each task but a guard has the same.
        rate: The factor on a child's learning rate that suited the warm start on this task.
        guard: Whether only falling behind AdamW counts.
        adamw: The setting behind `baseline`, by which a race measures it on another seed.
    """

    task: str
    seed: int
    steps: int
    baseline: Baseline
    weight: float
    rate: float
    guard: bool = False
    adamw: Setting | None = None


@dataclass(frozen=True)
class SearchRecord:
    """A search's plan. `terms` and `starts` are empty until the baseline has been tuned.

    Attributes:
        validates: Whether a funnel follows evolution.
        starts: The text of the first children.
        references: The fitness of the funnel's tuned references.
    """

    validates: bool
    versions: dict[str, str] = field(default_factory=dict)
    terms: list[Term] = field(default_factory=list)
    starts: list[str] = field(default_factory=list)
    references: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Assessment:
    """What training a child showed.

    Attributes:
        lr: Its learning rate, which matching its scale to its parent's may have changed.
        gains: Over tuned AdamW, for each term that it finished.
        distance: How far the probe's first updates moved the weights.
        fall: How far they lowered the loss.
        rates: For each task, the factor on `lr` that tuning found for it or for an ancestor.
        gain: The weighted mean of `gains`, which is its fitness before any penalty.
        cost: The modelled time of a training step over AdamW's. Version 0.4.0 kept neither.
    """

    outcome: Outcome
    lr: float
    fitness: float | None = None
    gains: tuple[float, ...] = ()
    distance: float | None = None
    fall: float | None = None
    rates: dict[str, float] = field(default_factory=dict)
    gain: float | None = None
    cost: float | None = None


@dataclass(frozen=True)
class Leader:
    """A child in a race.

    Attributes:
        assessment: On this race's terms.
        rating: Its mean fitness over all its `races`, unless it diverged.
    """

    child: int
    assessment: Assessment
    rating: float | None
    races: int


@dataclass(frozen=True)
class Race:
    """The best programs on fresh terms, which are also those of the heat that follows.

    Attributes:
        proposed: The children before it.
        leaders: All who ran, best first.
        closing: Whether it only ends a search that has spent its budget. It goes if that resumes.
    """

    proposed: int
    elapsed: float
    terms: list[Term]
    leaders: list[Leader]
    closing: bool = False


@dataclass(frozen=True, slots=True)
class Child:
    """One proposal of a search. The first ones, which have no parent, are the warm start.

    Attributes:
        same_as: The earlier child whose result a `cached` one took.
        key: The fingerprint as proposed, and its heat, by which the cache knows it.
        fingerprint: That of `source`, whose learning rate may have been matched since.
        statements: All of them, of which `live` reach the update.
        state: Numbers of state for each weight of the first task that is timed.
        champion: Whether it was the best so far. After the first heat, only a race can show that.
        elapsed: Seconds of evolution until it was stored. Nothing else depends on the clock.
    """

    id: int
    parent: int | None
    mutation: str
    outcome: Outcome
    same_as: int | None
    key: str
    fingerprint: str
    fitness: float | None
    statements: int
    live: int
    state: float
    champion: bool
    elapsed: float
    assessment: Assessment | None
    source: str

    @property
    def gain(self) -> float | None:
        """In steps. Version 0.4.0 kept neither this nor `cost`."""
        return self.assessment.gain if self.assessment else None

    @property
    def cost(self) -> float | None:
        """The modelled time of a training step over AdamW's."""
        return self.assessment.cost if self.assessment else None

    def program(self, name: str | None = None) -> Program:
        return restore(self.source, name or f"#{self.id}")


@dataclass
class Totals:
    """Stored with each batch of children, so that a run's status costs nothing to read.

    Attributes:
        failures: Why the machine lost each child that is yet to be tried again, by its id.
    """

    outcomes: dict[str, int] = field(default_factory=dict)
    elapsed: float = 0.0
    best: int | None = None
    best_fitness: float | None = None
    failures: dict[int, str] = field(default_factory=dict)

    @property
    def proposed(self) -> int:
        return sum(self.outcomes.values())

    @property
    def cached(self) -> int:
        return self.outcomes.get("cached", 0)

    @property
    def trained(self) -> int:
        return self.proposed - self.cached

    def count(self, child: Child) -> None:
        self.outcomes[child.outcome] = self.outcomes.get(child.outcome, 0) + 1
        self.elapsed = child.elapsed
        if child.champion:
            self.best, self.best_fitness = child.id, child.fitness


@dataclass(frozen=True)
class Transfer:
    """A program's fitness on the proxies, and its gain over the warm start on the larger tasks."""

    child: int
    champion: bool
    fitness: float
    gain: float


@dataclass(frozen=True)
class Selection:
    """The finalists of a search that had `proposed` children, and what they were chosen on.

    Attributes:
        parted_at: The champion after which fitness went on rising while `tasks` got worse.
        of_loss: Whether the gains are shares of the loss, as version 0.4.0 recorded them.
    """

    proposed: int
    settings: Finalists
    tasks: list[str]
    transfers: list[Transfer]
    parted_at: Transfer | None
    finalists: list[Entrant]
    simplifications: dict[str, Simplification] = field(default_factory=dict)
    of_loss: bool = False
