"""The funnels of one run. None is ever replaced, and one that has finished stays finished."""

from collections.abc import Sequence
from dataclasses import replace

from optevo.configs.schema import Config
from optevo.store.funnel_records import Entrant, FunnelRecord


def latest(funnels: Sequence[FunnelRecord]) -> FunnelRecord | None:
    """The one that a command took up last, and that `resume` goes on with."""
    return max(funnels, key=lambda each: each.turn, default=None)


def current(funnels: Sequence[FunnelRecord]) -> FunnelRecord | None:
    """The one that speaks for the run: the last that finished, for choice with nobody lost."""
    finished = [each for each in funnels if each.finished]
    return latest([each for each in finished if not each.failures] or finished or funnels)


def has_plan(funnel: FunnelRecord, config: Config, entrants: Sequence[Entrant]) -> bool:
    """Whether it differs from this plan at most in how high it goes."""

    def plan(config: Config) -> object:
        return config.seed, config.funnel.model_dump(exclude={"up_to", "after_search"})

    return (funnel.entrants, plan(funnel.config)) == (entrants, plan(config))


def taken_up(
    funnels: Sequence[FunnelRecord], config: Config, entrants: list[Entrant], up_to: float
) -> FunnelRecord:
    """A stored funnel that does this job, or else a new one with any rungs that are done."""
    turn = max((each.turn for each in funnels), default=0) + 1
    new = FunnelRecord(len(funnels) + 1, turn, config, entrants, up_to)
    height = len(config.funnel.ladder(up_to))
    alike = [each for each in funnels if has_plan(each, config, entrants)]
    furthest = max(alike, key=lambda each: len(each.rungs), default=new)
    as_high = [each for each in alike if len(each.config.funnel.ladder(each.up_to)) == height]
    has_no_winner = not furthest.left(furthest.rungs) and not furthest.failures
    if furthest.finished and (len(furthest.rungs) >= height or has_no_winner):
        return replace(furthest, turn=turn, config=config)
    if as_high:
        return replace(as_high[0], turn=turn, config=config)
    # The last rung must read the test split, so it is not taken from the middle of another funnel.
    return replace(new, rungs=furthest.rungs[: height - 1], versions=furthest.versions)
