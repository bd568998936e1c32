"""Draws results on stdout. Names from users are never read as markup."""

import shlex
import sys

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from optevo.dsl.algebra.readable import readable
from optevo.dsl.printer import source
from optevo.funnel.finalists import Selection
from optevo.report import tables
from optevo.report.outcome import overfitting_line, verdict_line
from optevo.report.run import Run
from optevo.studies.simplification import Simplification
from optevo.studies.sweeps import SweepRecord


def print_table(table: tables.Table) -> None:
    console = Console(width=None if sys.stdout.isatty() else 400, highlight=False)
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in table.header:
        drawn.add_column(Text(name), overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(Text, row))
    if table.title:
        console.print(Text(table.title, style="bold"))
    console.print(drawn)
    if table.note:
        console.print(Text(table.note, style="dim"))
    console.print()


def print_outcome(run: Run) -> None:
    """The funnel, the winner's text and the verdict; without a funnel, the best on the proxies."""
    funnel = run.funnel
    if not funnel or not funnel.rungs:
        print_table(tables.top_table(run.top(5)))
        if run.totals.best is not None:
            print(source(readable(run.program())))
        print(f"Not validated. To do that: optevo funnel {shlex.quote(str(run))}")
        return
    for table in (*map(tables.rung_table, funnel.rungs), tables.final_table(funnel.rungs[-1])):
        print_table(table)
    for sweep in run.document("sweeps", list[SweepRecord]) or []:
        for table in tables.sweep_tables(sweep):
            print_table(table)
    if ranking := funnel.ranking():
        print(f"# {ranking[0].name}, with its tuned settings")
        simplified = run.document("simplifications", dict[str, Simplification]) or {}
        if ranking[0].name in simplified:
            print(f"# {simplified[ranking[0].name].relative}")
        print(source(readable(funnel.tuned(ranking[0]))))
    if selection := run.document("selection", Selection):
        print(overfitting_line(selection))
    print(f"Verdict: {verdict_line(funnel)}")
