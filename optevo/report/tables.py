"""Results as tables of plain text cells, which the terminal and the HTML report both draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import ceil, isfinite, log10
from statistics import fmean

from optevo.dsl.analysis.measures import constant_count
from optevo.funnel.replay import Replay
from optevo.store.funnel_records import RungRecord, Score, Standing
from optevo.store.search_records import Child
from optevo.store.study_records import Comparison, Point, Simplification, SweepRecord
from optevo.training.contestant import restored
from optevo.training.outside import OutsideContestant

OF_LOSS = "Version 0.4.0 recorded this, and judged by the share of the loss gained."


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def number(value: float | None, form: str = "#.5g") -> str:
    return "-" if value is None else format(value, form) if isfinite(value) else "diverged"


def _loss_form(rung: RungRecord, task: str) -> str:
    """With more digits where a large constant in the loss would hide how the rows differ."""
    scores = (s for each in rung.standings for s in each.scores if s.task == task)
    losses = [each.loss for each in scores if isfinite(each.loss)] or [0]
    spread = max(losses) - min(losses)
    digits = ceil(log10(abs(min(losses)) / spread + 1)) + 3 if spread else 0
    return f"#.{min(max(digits, 5), 8)}g"


def settings_text(score: Score, rate: str = "learning_rate") -> str:
    return ", ".join(
        f"{name}={x if isinstance(x, tuple) else f'{x:g}'}"
        for name, x in score.settings(rate).items()
    )


def constants_of(score: Score) -> int:
    found = restored(score.source)
    return (
        len(found.settings) - 1
        if isinstance(found, OutsideContestant)
        else constant_count(found.rule)
    )


def top_table(best: Sequence[Child]) -> Table:
    header = "id", "fitness", "gain", "cost", "state", "statements", "mutation", "fingerprint"
    rows = [
        (
            str(c.id),
            number(c.fitness, "+.3f"),
            *(_gain_and_cost(c) if c.cost else "--"),
            f"{c.state:.2f}x",
            str(c.live),
            c.mutation,
            c.fingerprint,
        )
        for c in best
    ]
    note = "Fitness is 0 for tuned AdamW, and about 1 for twice its speed. Gain is in steps, and "
    return Table("", header, rows, f"{note}cost is a step's modelled time over AdamW's.")


def _gain_and_cost(child: Child) -> tuple[str, str]:
    return f"{child.gain:+.3f}", f"{child.cost:.2f}x"


def lineage_table(line: Sequence[Child]) -> Table:
    changes = [None] + [
        None if a.fitness is None or b.fitness is None else b.fitness - a.fitness
        for a, b in pairwise(line)
    ]
    rows = [
        (str(c.id), c.mutation, number(c.fitness, "+.3f"), number(change, "+.3f"), str(c.live))
        for c, change in zip(line, changes, strict=True)
    ]
    return Table("", ("id", "mutation", "fitness", "gained", "statements"), rows)


def rung_table(rung: RungRecord) -> Table:
    header = "program", *rung.tasks, *_measures(rung), "verdict", "seeds", "step", "state"
    rows = [
        (
            name,
            *(number(score.loss, _loss_form(rung, score.task)) for score in standing.scores),
            *_figures(rung, standing),
            "baseline" if standing is rung.standings[0] else standing.effect.verdict,
            str(len(standing.scores[0].results)),
            f"{standing.time:.2f}x",
            f"{standing.state:.2f}x",
        )
        for each in rung.standings
        for name, standing in ((each.name, each), ("  only its rate tuned", each.rate_only))
        if standing
    ]
    scales = ", ".join(f"{task} {scale:,.1f}x" for task, scale in rung.tasks.items())
    tuning = "each tuned" if rung.tuned else "settings carried up from the rung below"
    tuning += "; one seed, so no interval" * (len(rung.seeds) == 1)
    return Table(
        f"Rung {rung.scale:,}x",
        header,
        rows,
        f"Validation loss on fresh seeds; {tuning}. "
        "Speed-ups have 95% intervals. A step's time is over AdamW's, and state is in numbers for "
        f"each weight. Measured scale: {scales}.{_caveats(rung)}",
    )


def failures_line(rung: RungRecord) -> str:
    lost = (f"{name} at {rung.scale:,}x: {cause}." for name, cause in rung.failures.items())
    return " ".join(f"The machine left no verdict on {each}" for each in lost)


def _measures(rung: RungRecord) -> tuple[str, str]:
    of_loss = rung.standings[0].effect.of_loss
    return ("gain", "speed-up") if of_loss else ("speed-up in steps", "in wall time")


def _figures(rung: RungRecord, standing: Standing) -> tuple[str, str]:
    if standing is rung.standings[0]:
        return "", ""
    if standing.effect.of_loss:
        return str(standing.effect), str(standing.speedup or "-")
    return str(standing.speedup), str(standing.time_speedup)


def _caveats(rung: RungRecord) -> str:
    stalled = ", ".join(task for task, baseline in rung.baselines.items() if baseline.stalls)
    notes = (
        stalled
        and f"On {stalled} AdamW stops improving, and no loss below its best adds speed-up.",
        OF_LOSS * rung.standings[0].effect.of_loss,
        failures_line(rung),
    )
    return "".join(f" {each}" for each in notes if each)


def final_table(rung: RungRecord) -> Table:
    """The settings on the last rung, and the only figures that come from the test split."""
    rows = [
        (
            score.task,
            standing.name,
            number(score.mean("test_loss")),
            number(score.mean("test_metric")),
            settings_text(score),
        )
        for standing in rung.standings
        for score in standing.scores
    ]
    header = "task", "program", "test loss", "test metric", "tuned settings"
    return Table(f"Final table, rung {rung.scale:,}x", header, sorted(rows, key=lambda row: row[0]))


def comparison_table(comparison: Comparison) -> Table:
    header = (
        "program",
        "loss",
        *_measures(comparison.rung),
        "only rate tuned",
        "state",
        "constants",
        "step",
        "tuned settings",
    )
    rows = [
        (
            standing.name + " (over the limit)" * (not comparison.fits(standing)),
            number(score.loss, _loss_form(comparison.rung, score.task)),
            *_figures(comparison.rung, standing),
            f"{alone.speedup.factor:.2f}x"
            if (alone := standing.rate_only) and alone.speedup
            else "",
            f"{standing.state:.2f}x",
            str(constants_of(score)),
            f"{score.step_seconds * 1e3:.3g} ms",
            settings_text(score),
        )
        for standing in comparison.standings
        for score in standing.scores
    ]
    note = "Validation loss on fresh seeds. Speed-ups are over tuned AdamW, with 95% intervals."
    return Table(f"Tuned on {comparison.task}", header, rows, note + _caveats(comparison.rung))


def sweep_tables(sweep: SweepRecord) -> list[Table]:
    lines = {name: list(points) for name, points in groupby(sweep.points, lambda p: p.program)}
    if sweep.kind != "batch":
        return [_sensitivity_table(sweep.task, name, points) for name, points in lines.items()]
    rows = [
        (f"{at[0].batch_size:,}", f"{at[0].steps:,}", *(number(fmean(p.losses)) for p in at))
        for at in zip(*lines.values(), strict=True)
    ]
    note = "Validation loss, tuned at each size."
    return [Table(f"Batch size on {sweep.task}", ("batch", "steps", *lines), rows, note)]


def _sensitivity_table(task: str, name: str, points: Sequence[Point]) -> Table:
    grid = [list(row) for _, row in groupby(points, lambda point: point.cell and point.cell[0])]
    header = "lr \\ decay", *(f"{point.weight_decay:g}" for point in grid[len(grid) // 2])
    rows = [(f"{row[0].lr:g}", *(number(fmean(point.losses)) for point in row)) for row in grid]
    losses = [fmean(point.losses) for point in points]
    near = sum(loss - min(losses) <= 0.05 * abs(min(losses)) for loss in filter(isfinite, losses))
    note = f"{near} of {len(losses)} settings are within 5% of the lowest validation loss."
    return Table(f"Sensitivity of {name} on {task}", header, rows, note)


def simplification_table(simplification: Simplification) -> Table:
    rows = [
        (
            step.description,
            str(step.statements),
            str(step.effect or "exact"),
            "yes" if step.kept else "no",
        )
        for step in simplification.steps
    ]
    trained = any(step.effect for step in simplification.steps)
    note = "Gain over the original, retuned, on paired seeds, with 95% intervals."
    return Table("", ("step", "statements", "gain", "kept"), rows, note * trained)


def rejudged_table(replay: Replay) -> Table:
    rows = [
        (f"{x.scale:,}x", x.program, x.recorded, x.replayed, "holds" if x.holds else "DISAGREES")
        for x in replay.verdicts or ()
    ]
    note = "The runs cannot repeat to the last bit here, so the verdicts are judged in their place."
    return Table("", ("rung", "program", "recorded", "replayed", ""), rows, note)


def replay_table(replay: Replay) -> Table:
    header = "stage", "program", "task", "runs", "recorded", "replayed", "largest difference", ""
    rows = [
        (
            each.stage,
            each.program,
            each.task,
            f"{each.runs} {each.kind}",
            number(each.recorded, "#.7g"),
            number(each.replayed, "#.7g"),
            f"{each.difference:.1e}",
            "ok"
            if each.difference <= replay.tolerance
            else "differs"
            if replay.verdicts
            else "DISAGREES",
        )
        for each in replay.agreements
    ]
    return Table("", header, rows, "Mean validation loss. Differences are relative, run by run.")
