"""Results as tables of plain text cells, which the terminal and the HTML report both draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import isfinite
from statistics import fmean

from optevo.dsl.analysis.measures import constant_count
from optevo.dsl.parsing.parser import parse
from optevo.dsl.program import WEIGHT_DECAY
from optevo.dsl.rewrite import SCALE
from optevo.funnel.record import RungRecord, Showing
from optevo.funnel.replay import Replay
from optevo.store.children import Child
from optevo.studies.comparison import Comparison
from optevo.studies.simplification import Simplification
from optevo.studies.sweeps import Point, SweepRecord


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def number(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form) if isfinite(value) else "diverged"


def settings_of(showing: Showing) -> dict[str, float]:
    """What tuning chose, under the names that `optevo.optimizer` takes."""
    program = parse(showing.source)
    tuned = (SCALE, WEIGHT_DECAY, *showing.setting.constants)
    return {"learning_rate": program.lr} | {k: v for k, v in program.constants if k in tuned}


def settings_text(showing: Showing) -> str:
    return ", ".join(f"{name}={value:g}" for name, value in settings_of(showing).items())


def top_table(best: Sequence[Child]) -> Table:
    header = "id", "fitness", "statements", "state", "mutation", "fingerprint"
    rows = [
        (
            str(c.id),
            number(c.fitness, "+.3f"),
            str(c.live),
            f"{c.state:.2f}x",
            c.mutation,
            c.fingerprint,
        )
        for c in best
    ]
    return Table("", header, rows, "Fitness is 0 for tuned AdamW, and about 1 for twice its speed.")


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
    header = "program", *rung.tasks, "gain [95% interval]", "verdict", "speed-up", "time", "state"
    rows = [
        (
            standing.name,
            *(number(showing.loss) for showing in standing.showings),
            *((str(standing.effect), standing.effect.verdict) if index else ("", "gate")),
            str(standing.speedup or "-"),
            f"{standing.time:.2f}x",
            f"{standing.state:.2f}x",
        )
        for index, standing in enumerate(rung.standings)
    ]
    scales = ", ".join(f"{task} {scale:,.1f}x" for task, scale in rung.tasks.items())
    tuning = "each tuned" if rung.tuned else "settings carried up from the rung below"
    return Table(
        f"Rung {rung.scale:,}x",
        header,
        rows,
        f"Validation loss; {tuning}; {_seeds(rung)}. Time is a step's over AdamW's, and state is "
        f"in numbers for each weight. Measured scale: {scales}.",
    )


def _seeds(rung: RungRecord) -> str:
    return f"{len(rung.seeds)} fresh seeds" if len(rung.seeds) > 1 else "one seed, so no interval"


def final_table(rung: RungRecord) -> Table:
    """The settings on the last rung, and the only figures that come from the test split."""
    rows = [
        (
            showing.task,
            standing.name,
            number(showing.mean("test_loss")),
            number(showing.mean("test_metric")),
            settings_text(showing),
        )
        for standing in rung.standings
        for showing in standing.showings
    ]
    header = "task", "program", "test loss", "test metric", "tuned settings"
    return Table(f"Final table, rung {rung.scale:,}x", header, sorted(rows, key=lambda row: row[0]))


def comparison_table(comparison: Comparison) -> Table:
    header = (
        "program",
        "loss",
        "gain [95% interval]",
        "state",
        "constants",
        "step",
        "tuned settings",
    )
    rows = [
        (
            standing.name + " (over the limit)" * (not comparison.fits(standing)),
            number(showing.loss),
            "gate" if standing is comparison.rung.standings[0] else str(standing.effect),
            f"{standing.state:.2f}x",
            str(constant_count(parse(showing.source))),
            f"{showing.step_seconds * 1e3:.3f} ms",
            settings_text(showing),
        )
        for standing in comparison.standings
        for showing in standing.showings
    ]
    note = f"Validation loss; {_seeds(comparison.rung)}. Only AdamW's betas are tuned."
    return Table(f"Tuned on {comparison.task}", header, rows, note)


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
    note = "Gain in loss over the original, retuned, on paired seeds, with 95% intervals."
    return Table("", ("step", "statements", "gain", "kept"), rows, note * trained)


def replay_table(replay: Replay) -> Table:
    header = "stage", "program", "task", "runs", "recorded", "replayed", "largest difference", ""
    rows = [
        (
            each.stage,
            each.program,
            each.task,
            f"{each.runs} {each.kind}",
            number(each.recorded, ".6f"),
            number(each.replayed, ".6f"),
            f"{each.difference:.1e}",
            "ok" if each.difference <= replay.tolerance else "DISAGREES",
        )
        for each in replay.agreements
    ]
    return Table("", header, rows, "Mean validation loss. Differences are relative, run by run.")
