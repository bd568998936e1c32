"""A funnel's result in plain words, and as data."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from optevo.configs.schema import BASELINE
from optevo.dsl.program import PROGRESS
from optevo.dsl.rewrite import SCALE
from optevo.report import tables
from optevo.report.tables import settings_text
from optevo.store.funnel_records import Entrant, FunnelRecord, RungRecord, Standing
from optevo.store.search_records import Selection, Totals
from optevo.store.study_records import Comparison
from optevo.training.contestant import restored
from optevo.training.outside import OutsideContestant


def verdict_line(funnel: FunnelRecord) -> str:
    parts = [] if funnel.finished else [f"Unfinished, and planned up to {_top(funnel):,}x."]
    if not funnel.rungs:
        parts.append("No rung has finished yet.")
    elif funnel.ranking:
        best = funnel.ranking[0]
        parts += [
            _candidate_line(funnel.standings(best)),
            *_rival_lines(funnel.standings(best)[-1][1]),
        ]
        parts += [f"It is a known rule again: {name}." for name in [funnel.known.get(best)] if name]
    elif not funnel.failures:
        parts.append(_references_line(funnel))
    if any(rung.standings[0].effect.of_loss for rung in funnel.rungs):
        parts.append(tables.OF_LOSS)
    return " ".join([*parts, *filter(None, map(tables.failures_line, funnel.rungs))])


def funnel_title(funnel: FunnelRecord) -> str:
    return f"Funnel {funnel.number}, seed {funnel.config.seed}, to {_top(funnel):,}x"


def funnel_summary(funnel: FunnelRecord) -> dict[str, Any]:
    return {
        "number": funnel.number,
        "seed": funnel.config.seed,
        "up_to": _top(funnel),
        "finished": funnel.finished,
        "failures": funnel.failures,
        "verdict": verdict_line(funnel),
    }


def lost_children_line(totals: Totals) -> str:
    lost = [f"program {number}, as {cause}" for number, cause in totals.failures.items()]
    more = f", and {len(lost) - 3} more" * (len(lost) > 3)
    return f"The machine lost {'; '.join(lost[:3])}{more}." * bool(lost)


def parts_line(parts: Sequence[str]) -> str:
    return f"It or its ancestors took parts from {', '.join(parts)}." if parts else ""


def _top(funnel: FunnelRecord) -> int:
    return max((scale for scale, _ in funnel.config.funnel.ladder(funnel.up_to)), default=0)


def _candidate_line(standings: list[tuple[RungRecord, Standing]]) -> str:
    won = [rung for rung, each in standings if each.effect.verdict == "better"]
    rung, last = standings[-1]
    state = f"{last.effect.verdict} at {rung.scale:,}x" + " on one seed" * (len(rung.seeds) == 1)
    if last.effect.verdict == "better":
        line = f"{last.name} beats tuned AdamW in steps on every rung up to {rung.scale:,}x"
    elif won:
        line = f"{last.name} beats tuned AdamW in steps up to {won[-1].scale:,}x, and is {state}"
    else:
        line = f"No candidate beat tuned AdamW. The closest, {last.name}, is {state}"
    return f"{line}: {f'gain {last.effect}, ' * last.effect.of_loss}{_speedups(last)}."


def _speedups(standing: Standing) -> str:
    in_time = f" and {standing.time_speedup} in wall time" * bool(standing.time_speedup)
    return f"{standing.speedup or 'no speed-up'} in steps{in_time}"


def _rival_lines(own: Standing) -> Iterator[str]:
    """Fewer steps than AdamW are small news if they take longer, or if a known rule needs fewer."""
    figures = [("AdamW in wall time", own.time_speedup)]
    if own.lead and own.time_lead:
        leads = {"steps": own.lead, "wall time": own.time_lead}
        figures += [(f"{x.reference} in {unit}", x.speedup) for unit, x in leads.items()]
        listed = " and ".join(f"{speedup} over {rival}" for rival, speedup in figures[1:])
        yield f"Against the best reference: {listed}."
    for verdict, words in (("worse", "loses to"), ("undecided", "is not shown to beat")):
        if rivals := [rival for rival, x in figures if x and x.verdict == verdict]:
            yield f"It {words} {(', and to ' if verdict == 'worse' else ', or ').join(rivals)}."
    if own.rate_only:
        yield f"With only its rate tuned: {_speedups(own.rate_only)}."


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
    return {
        "verdict": verdict_line(funnel),
        "best": next(iter(funnel.ranking), None),
        "finished": funnel.finished,
        "known": funnel.known.get(next(iter(funnel.ranking), "")) or None,
        "rungs": [
            {"scale": rung.scale, "tasks": rung.tasks, "seeds": rung.seeds, "tuned": rung.tuned}
            for rung in funnel.rungs
        ],
        "programs": [_program_json(funnel, each) for each in funnel.entrants],
    }


def _program_json(funnel: FunnelRecord, entrant: Entrant) -> dict[str, Any]:
    rungs = [
        {
            "scale": rung.scale,
            **_standing_json(standing),
            "state": standing.state,
            "tasks": {
                score.task: {
                    "losses": score.losses,
                    "metric": score.mean("metric"),
                    # A rung that was the last until the funnel was extended has these too.
                    "test_loss": score.mean("test_loss") if rung is funnel.rungs[-1] else None,
                    "test_metric": score.mean("test_metric") if rung is funnel.rungs[-1] else None,
                    "speedup": score.speedup and asdict(score.speedup),
                    "time_speedup": score.time_speedup and asdict(score.time_speedup),
                    "settings": score.settings(),
                }
                for score in standing.scores
            },
        }
        for rung in funnel.rungs
        if (standing := rung.standing(entrant.name))
    ]
    failure = funnel.failures.get(entrant.name)
    return {
        "name": entrant.name,
        "role": entrant.role,
        "verdict": rungs[-1]["verdict"] if rungs and not failure else None,
        "failure": failure,
        "source": str(program) if (program := funnel.tuned(entrant).program) else None,
        "rungs": rungs,
    }


def _standing_json(standing: Standing) -> dict[str, Any]:
    parts = {
        name: getattr(standing, name) for name in ("speedup", "time_speedup", "lead", "time_lead")
    }
    return {
        **asdict(standing.effect),
        **{name: part and asdict(part) for name, part in parts.items()},
        "time": standing.time,
        "rate_only": standing.rate_only and _standing_json(standing.rate_only),
    }


def recommendation_line(comparison: Comparison) -> str:
    if not (call := _recommended_call(comparison)):
        return "No recommendation: none of the programs both fits the memory limit and trains."
    peak = "where the learning rate is the peak of the task's schedule"
    [choice] = (each for each in comparison.standings if each.name == comparison.recommended)
    notes = [f"Against tuned AdamW it has {_speedups(choice)}."] * (choice.name != BASELINE)
    if choice.speedup and choice.effect.verdict == "worse":
        bound = "at least " * (choice.speedup.bound == "<")
        notes.append(
            f"So it is behind, and needs {bound}{1 / choice.speedup.factor:.2f} times the steps."
        )
    if not comparison.fits(first := comparison.standings[0]) and first.name != BASELINE:
        notes.append(f"Over the limit, {first.name} has {_speedups(first)}.")
    return " ".join([f"Recommended is {choice.name}.", *notes, f"Use it so, {peak}: {call}"])


def _recommended_call(comparison: Comparison) -> str | None:
    """Python that can be pasted. A factor that tuning put on the update is in no user's file."""
    if not (choice := comparison.rung.standing(comparison.recommended or "")):
        return None
    score = choice.scores[0]
    found, settings = restored(score.source), settings_text(score, comparison.rate_name)
    if isinstance(found, OutsideContestant):
        first = "model, " if found.takes == "model" else "model.parameters(), "
        return f"{found.call}({first * (found.library == 'torch')}{settings}{found.fixed})"
    by_name = choice.name in comparison.loadable and SCALE not in score.settings()
    program = repr(choice.name) if by_name else f"optevo.parse({str(found.rule)!r})"
    settings += f", total_steps={score.steps}" * found.rule.reads(PROGRESS)
    if comparison.library == "torch":
        return f"optevo.torch_optimizer({program}, model, {settings})"
    return f"optevo.optimizer({program}, {settings})"


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    programs = [
        {
            "name": standing.name,
            "loss": score.loss,
            **_standing_json(standing),
            "state": standing.state,
            "state_bytes": comparison.state_bytes(standing),
            "within_limit": comparison.fits(standing),
            "constants": tables.constants_of(score),
            "step_seconds": score.step_seconds,
            "settings": score.settings(),
        }
        for standing in comparison.standings
        for score in standing.scores
    ]
    choice = {"recommended": comparison.recommended, "call": _recommended_call(comparison)}
    return {
        "task": comparison.task,
        **choice,
        "programs": programs,
        "failures": comparison.rung.failures,
    }
