"""What comparisons, sweeps and simplification leave in the store."""

from dataclasses import dataclass
from typing import Any

from optevo.errors import InputError, unknown
from optevo.store.funnel_records import RungRecord, Standing
from optevo.training.verdict import Effect

BYTES_PER_NUMBER = 4


@dataclass(frozen=True)
class Comparison:
    """Programs on one task, against tuned AdamW.

    Attributes:
        ranking: Their names, lowest loss first.
        max_state: The memory limit, in numbers for each weight.
        recommended: Of those within the limit that are level with the best of them, the one with
            the least state.
        loadable: The names that `optevo.load` takes.
        library: That of the task.
    """

    task: str
    weights: int
    rung: RungRecord
    ranking: list[str]
    max_state: float | None
    recommended: str | None
    loadable: tuple[str, ...] = ()
    library: str = "jax"

    @property
    def standings(self) -> list[Standing]:
        return [each for name in self.ranking if (each := self.rung.standing(name))]

    def settings(self, name: str) -> dict[str, Any]:
        """What tuning chose for a contestant, as keywords for it in the task's library."""
        if not (standing := self.rung.standing(name)):
            raise InputError(unknown("contestant", name, self.ranking))
        return standing.scores[0].settings(self.rate_name)

    @property
    def rate_name(self) -> str:
        return "lr" if self.library == "torch" else "learning_rate"

    def state_bytes(self, standing: Standing) -> int:
        return round(standing.state * self.weights) * BYTES_PER_NUMBER

    def fits(self, standing: Standing) -> bool:
        """A scalar slot does not put a program over a limit of one number for each weight."""
        return self.max_state is None or standing.state <= self.max_state * 1.001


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
