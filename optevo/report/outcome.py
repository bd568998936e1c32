"""A funnel's result in plain words, and as data."""

from dataclasses import asdict
from typing import Any

from optevo.dsl.analysis.measures import constant_count
from optevo.dsl.parsing.parser import parse
from optevo.dsl.rewrite import SCALE
from optevo.funnel.finalists import Selection
from optevo.funnel.record import Contestant, FunnelRecord, RungRecord, Standing
from optevo.report.tables import settings_of, settings_text
from optevo.studies.comparison import Comparison
from optevo.training.gain import effect


def verdict_line(funnel: FunnelRecord) -> str:
    if not funnel.rungs:
        return "No rung of the funnel has finished yet."
    if not (ranking := funnel.ranking()):
        return _references_line(funnel)
    standings = [(r, s) for r in funnel.rungs if (s := r.standing(ranking[0].name))]
    return _candidate_line(standings) + _rival_line(funnel, *standings[-1])


def _candidate_line(standings: list[tuple[RungRecord, Standing]]) -> str:
    won = [(rung, each) for rung, each in standings if each.effect.verdict == "better"]
    rung, last = standings[-1]
    figures = f"gain {last.effect}" + f", speed-up {last.speedup}" * bool(last.speedup)
    if last.effect.verdict == "better":
        return (
            f"{last.name} beats tuned AdamW on every rung up to {rung.scale:,}x: {figures}, "
            f"at {last.time:.2f}x its time for a step."
        )
    state = f"{last.effect.verdict} at {rung.scale:,}x" + " on one seed" * (len(rung.seeds) == 1)
    if won:
        return (
            f"{last.name} beats tuned AdamW up to {won[-1][0].scale:,}x, and is {state}: {figures}."
        )
    return f"No candidate beat tuned AdamW. The closest, {last.name}, is {state}: {figures}."


def _rival_line(funnel: FunnelRecord, rung: RungRecord, own: Standing) -> str:
    """Beating AdamW is small news where a known rule beats both."""
    references = {each.name for each in funnel.contestants if each.role == "reference"}
    ahead = [
        each.name
        for each in rung.standings
        if each.name in references
        and each.effect.verdict == "better"
        and effect(own.losses, each.losses, funnel.margin).verdict == "better"
    ]
    return f" Better than both there: {', '.join(ahead)}." * bool(ahead)


def _references_line(funnel: FunnelRecord) -> str:
    rung = funnel.rungs[-1]
    verdicts = ", ".join(f"{each.name} is {each.effect.verdict}" for each in rung.standings[1:])
    if not verdicts:
        return "Only AdamW itself ran."
    return f"Only references ran. Against tuned AdamW at {rung.scale:,}x: {verdicts}."


def overfitting_line(selection: Selection) -> str:
    tasks = " and ".join(selection.tasks)
    if peak := selection.parted_at:
        return f"After program {peak.child}, proxy fitness went on rising but {tasks} got worse."
    return f"Proxy fitness and the score on {tasks} did not part ways by more than chance."


def funnel_json(funnel: FunnelRecord) -> dict[str, Any]:
    ranking = funnel.ranking()
    return {
        "verdict": verdict_line(funnel),
        "best": ranking[0].name if ranking else None,
        "rungs": [
            {"scale": rung.scale, "tasks": rung.tasks, "seeds": rung.seeds, "tuned": rung.tuned}
            for rung in funnel.rungs
        ],
        "programs": [_program_json(funnel, each) for each in funnel.contestants],
    }


def _program_json(funnel: FunnelRecord, contestant: Contestant) -> dict[str, Any]:
    rungs = [
        {
            "scale": rung.scale,
            **asdict(standing.effect),
            "speedup": standing.speedup and asdict(standing.speedup),
            "time": standing.time,
            "state": standing.state,
            "tasks": {
                showing.task: {
                    "losses": showing.losses,
                    "metric": showing.mean("metric"),
                    # A rung that was the last until the funnel was extended has these too.
                    "test_loss": showing.mean("test_loss") if rung is funnel.rungs[-1] else None,
                    "test_metric": showing.mean("test_metric")
                    if rung is funnel.rungs[-1]
                    else None,
                    "speedup": showing.speedup and asdict(showing.speedup),
                    "settings": settings_of(showing),
                }
                for showing in standing.showings
            },
        }
        for rung in funnel.rungs
        if (standing := rung.standing(contestant.name))
    ]
    return {
        "name": contestant.name,
        "role": contestant.role,
        "verdict": rungs[-1]["verdict"] if rungs else "undecided",
        "source": str(funnel.tuned(contestant)),
        "rungs": rungs,
    }


def recommendation_line(comparison: Comparison) -> str:
    if not (call := _recommended_call(comparison)):
        return "No recommendation: none of the programs both fits the memory limit and trains."
    peak = "where learning_rate is the peak of the task's schedule"
    return f"Recommended is {comparison.recommended}, {peak}: {call}"


def _recommended_call(comparison: Comparison) -> str | None:
    """Python that can be pasted. A factor that tuning put on the update is in no user's file."""
    if not (choice := comparison.rung.standing(comparison.recommended or "")):
        return None
    showing = choice.showings[0]
    by_name = choice.name in comparison.loadable and SCALE not in settings_of(showing)
    program = repr(choice.name) if by_name else f"optevo.parse({showing.source!r})"
    return f"optevo.optimizer({program}, {settings_text(showing)})"


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    programs = [
        {
            "name": standing.name,
            "loss": showing.loss,
            **asdict(standing.effect),
            "state": standing.state,
            "state_bytes": comparison.state_bytes(standing),
            "within_limit": comparison.fits(standing),
            "constants": constant_count(parse(showing.source)),
            "step_seconds": showing.step_seconds,
            "settings": settings_of(showing),
        }
        for standing in comparison.standings
        for showing in standing.showings
    ]
    choice = {"recommended": comparison.recommended, "call": _recommended_call(comparison)}
    return {"task": comparison.task, **choice, "programs": programs}
