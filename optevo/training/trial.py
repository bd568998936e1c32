"""One training run as a value, and the seeds that runs are given."""

from dataclasses import dataclass
from enum import IntEnum
from hashlib import sha256

from optevo.training.contestant import Contestant


@dataclass(frozen=True)
class Trial:
    """All that decides a run's result.

    Attributes:
        task: The task's name.
        steps: The length of the run and of its schedule.
        batch_size: In place of the task's own.
        points: How many points of the learning curve to record.
        test: Whether to score the test split too.
        probe: If not 0, stop after this many updates, and score only a sample of the data.
        timed: If not 0, only time the probe beside AdamW's, this many times in turn.
        widest: Use the interpreter that runs any program, so that a search compiles only that one.
        traced: Compile this one program, which is quicker where it must be timed as well.
    """

    contestant: Contestant
    task: str
    seed: int
    steps: int
    batch_size: int | None = None
    points: int = 0
    test: bool = False
    probe: int = 0
    timed: int = 0
    widest: bool = False
    traced: bool = False

    @property
    def course(self) -> tuple[object, ...]:
        """Equal for trials that can be trained side by side."""
        return self.task, self.steps, self.batch_size, self.points, self.probe, self.timed

    @property
    def key(self) -> str:
        """Equal for trials that train alike. Scoring the test split changes nothing else."""
        run = self.task, self.seed, self.steps, self.batch_size, self.points
        parts = self.contestant.identity, *run, *[self.probe, self.timed] * bool(self.probe)
        parts += (self.widest,) * self.widest + ("traced",) * self.traced
        return sha256(repr(parts).encode()).hexdigest()[:24]


class Purpose(IntEnum):
    """What a seed is for. No seed serves two purposes, so a verdict never rests on a seen one."""

    SEARCH = 0
    TUNING = 1
    SELECTION = 2
    SIMPLIFYING = 3
    VERDICT = 4
    RACE = 5

    def seeds(self, run_seed: int, count: int) -> list[int]:
        return [(run_seed * 1024 + self * 128 + number) % 2**32 for number in range(count)]
