"""Choosing an optimizer for one task: tune each alike, rank them, and recommend one."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from pydantic import ByteSize, TypeAdapter, ValidationError

from optevo.configs.schema import Config
from optevo.errors import InputError
from optevo.funnel.judging import Judge
from optevo.funnel.rung import Contest
from optevo.store.funnel_records import Entrant, Standing
from optevo.store.study_records import BYTES_PER_NUMBER, Comparison
from optevo.workers.lab import Lab

_LEVEL = 0.05
"""A program whose gain is this much lower is not worth its smaller state."""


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
    entrants: Sequence[Entrant],
    entered: Collection[str],
    limit: tuple[float, bool] | None,
) -> Comparison:
    """On the config's first rung. AdamW comes first, and is recommended only if `entered`."""
    scale, rung = config.funnel.ladder()[0]
    lab.prepare(rung.tasks)
    lab.admit([each.contestant() for each in entrants], rung.tasks)
    record = lab.run(
        Contest(config, lab.facts, scale, rung, all_seeds=True).run(entrants), "compare"
    )
    weights = lab.facts[rung.tasks[0]].weights
    max_state = limit and (limit[0] / BYTES_PER_NUMBER / weights if limit[1] else limit[0])
    ranking = [each.name for each in sorted(record.standings, key=lambda s: s.scores[0].loss)]
    found = Comparison(rung.tasks[0], weights, record, ranking, max_state, None)
    usable = [
        each
        for each in found.standings
        if each.name in entered and found.fits(each) and math.isfinite(each.scores[0].loss)
    ]

    judge = Judge.of(config, rung, record.baselines)

    def is_level(standing: Standing) -> bool:
        """Undecided is not enough, as a wide interval would then favour the erratic."""
        against = judge.lead(standing, usable[0])
        return against.verdict != "worse" and against.gain > -_LEVEL

    choice = min(filter(is_level, usable), key=lambda each: round(each.state, 1), default=None)
    library = lab.facts[found.task].library
    return replace(found, recommended=choice.name if choice else None, library=library)
