"""A funnel's result in plain words, and as data."""

from dataclasses import asdict
from typing import Any

from optevo.dsl.measures import constant_count
from optevo.dsl.parser import parse
from optevo.funnel.comparison import Comparison
from optevo.funnel.finalists import Selection
from optevo.funnel.record import Contestant, FunnelRecord
from optevo.report.tables import settings_of, settings_text


def verdict_line(funnel: FunnelRecord) -> str:
    if not funnel.rungs:
        return "No rung of the funnel has finished yet."
    if not (ranking := funnel.ranking()):
        return _references_line(funnel)
    best = ranking[0]
    standings = [(r, s) for r in funnel.rungs if (s := r.standing(best.name))]
    won = [(rung, each) for rung, each in standings if each.effect.verdict == "better"]
    rung, last = standings[-1]
    figures = f"gain {last.effect}, speed-up {last.speedup}"
    if last.effect.verdict == "better":
        return (
            f"{best.name} beats tuned AdamW on every rung up to {rung.scale:,}x: {figures}, "
            f"at {last.time:.2f}x its time for a step."
        )
    state = f"{last.effect.verdict} at {rung.scale:,}x" + " on one seed" * (len(rung.seeds) == 1)
    if won:
        return (
            f"{best.name} beats tuned AdamW up to {won[-1][0].scale:,}x, and is {state}: {figures}."
        )
    return f"Nothing beat tuned AdamW. The closest, {best.name}, is {state}: {figures}."


def _references_line(funnel: FunnelRecord) -> str:
    rung = funnel.rungs[-1]
    verdicts = ", ".join(f"{each.name} is {each.effect.verdict}" for each in rung.standings[1:])
    return (
        f"There was no candidate. Against tuned AdamW at {rung.scale:,}x: {verdicts or 'nothing'}."
    )


def overfitting_line(selection: Selection) -> str:
    tasks = " and ".join(selection.tasks)
    if peak := selection.parted_at:
        return f"After program {peak.child}, proxy fitness went on rising but {tasks} got worse."
    return f"Proxy fitness and the score on {tasks} did not part ways."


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
                    "test_loss": showing.mean("test_loss"),
                    "test_metric": showing.mean("test_metric"),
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
    choice = comparison.rung.standing(comparison.recommended or "")
    if not choice:
        return "No recommendation: none of the programs both fits the memory limit and trains."
    settings = settings_text(choice.showings[0])
    return f"Recommended: optevo.optimizer({choice.name!r}, {settings}), on the task's schedule"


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
    return {"task": comparison.task, "recommended": comparison.recommended, "programs": programs}
