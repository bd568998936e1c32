"""Choosing an optimizer for one task: tune each alike, rank them, and recommend one."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pydantic import ByteSize, TypeAdapter, ValidationError

from optevo.configs.schema import Config, Rung
from optevo.errors import InputError
from optevo.funnel.record import Contestant, RungRecord, Standing
from optevo.funnel.rung import Contest
from optevo.training.gain import effect
from optevo.workers.lab import Lab

_BYTES_PER_NUMBER = 4
_LEVEL = 0.005
"""A program whose loss is this much higher is not worth its smaller state."""

_SLACK = 1.001
"""A scalar slot should not put a program over a limit of exactly one number for each weight."""


@dataclass(frozen=True)
class Comparison:
    """Programs on one task, against tuned AdamW.

    Attributes:
        ranking: Their names, lowest loss first.
        max_state: The memory limit, in numbers for each weight.
        recommended: Of those within the limit that are not shown worse than the best of them, the
            one with the least state.
        loadable: The names that `optevo.load` takes.
    """

    task: str
    weights: int
    rung: RungRecord
    ranking: list[str]
    max_state: float | None
    recommended: str | None
    loadable: tuple[str, ...] = ()

    @property
    def standings(self) -> list[Standing]:
        return [each for name in self.ranking if (each := self.rung.standing(name))]

    def state_bytes(self, standing: Standing) -> int:
        return round(standing.state * self.weights) * _BYTES_PER_NUMBER

    def fits(self, standing: Standing) -> bool:
        return _fits(standing, self.max_state)


def memory_limit(text: str) -> tuple[float, bool]:
    """A limit such as `1.5x` or `64MB`, as a number and whether that counts bytes."""
    try:
        if text.lower().endswith("x") and 0 <= (times := float(text[:-1])) < math.inf:
            return times, False
        if text.strip().lower().endswith("b"):
            return float(TypeAdapter(ByteSize).validate_python(text)), True
    except (ValidationError, ValueError):
        pass
    raise InputError(
        f"memory limit {text!r}: give a multiple of the weights' size, such as 1x, "
        "or a size, such as 64MB"
    )


def compare(
    lab: Lab,
    config: Config,
    contestants: Sequence[Contestant],
    entered: Collection[str],
    rung: Rung,
    limit: tuple[float, bool] | None,
) -> Comparison:
    """The gate comes first in `contestants`, and is recommended only if it was `entered`."""
    lab.prepare(rung.tasks)
    task = rung.tasks[0]
    contest = Contest(config, lab.facts, 1, rung, speedups=False)
    record = lab.run(contest.run(contestants), "compare")
    weights = lab.facts[task].weights
    max_state = limit and (limit[0] / _BYTES_PER_NUMBER / weights if limit[1] else limit[0])
    ranked = sorted(record.standings, key=lambda each: each.showings[0].loss)
    usable = [
        each
        for each in ranked
        if each.name in entered and _fits(each, max_state) and math.isfinite(each.showings[0].loss)
    ]
    margin = config.funnel.margin
    level = [s for s in usable if _is_level(s, usable[0], margin)]
    choice = min(level, key=lambda each: round(each.state, 1), default=None)
    names = [each.name for each in ranked]
    return Comparison(task, weights, record, names, max_state, choice.name if choice else None)


def _is_level(standing: Standing, best: Standing, margin: float) -> bool:
    """Undecided is not enough, as a wide interval would then favour the erratic."""
    against = effect(best.losses, standing.losses, margin)
    return against.verdict != "worse" and against.gain > -_LEVEL


def _fits(standing: Standing, max_state: float | None) -> bool:
    return max_state is None or standing.state <= max_state * _SLACK
