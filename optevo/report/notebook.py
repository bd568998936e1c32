"""Results as a notebook shows them, made of the same parts as the report."""

from dataclasses import dataclass, field
from typing import Any

from optevo.dsl.program import Program
from optevo.errors import InputError
from optevo.funnel.replay import Replay
from optevo.report import tables
from optevo.report.html.page import render
from optevo.report.snapshot import Snapshot
from optevo.store.search_records import Child
from optevo.store.study_records import Comparison, Simplification, SweepRecord
from optevo.training.result import Result


@dataclass(frozen=True)
class Shown:
    """A notebook draws this. `html` has its own style, and no script."""

    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        return self.html


def shown(result: object) -> Shown:
    kind, value = _part(result)
    return Shown(render("notebook", kind=kind, value=value))


def _part(result: object) -> tuple[str, Any]:
    match result:
        case Snapshot():
            return "summary", result
        case Program():
            return "program", result
        case Comparison():
            return "comparison", result
        case SweepRecord():
            return "sweep", result
        case Simplification():
            return "simplified", result
        case Replay():
            return "table", tables.replay_table(result)
        case list() if all(isinstance(each, Child) for each in result):
            return "table", tables.top_table(result)
        case list() if all(isinstance(each, Result) for each in result):
            return "table", _results_table(result)
    raise InputError(
        f"cannot show a {type(result).__name__}; give a run, a program or the result of a study"
    )


def _results_table(results: list[Result]) -> tables.Table:
    rows = [
        (str(n), each.status, tables.number(each.loss), tables.number(each.metric), str(each.steps))
        for n, each in enumerate(results)
    ]
    return tables.Table("", ("program", "status", "loss", "metric", "steps"), rows)
