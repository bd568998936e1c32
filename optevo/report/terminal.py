"""Draws results on stdout. Names from users are never read as markup."""

import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from optevo.dsl.algebra.readable import readable
from optevo.dsl.printer import source
from optevo.funnel.history import latest
from optevo.report import outcome, tables
from optevo.report.commands import suggested
from optevo.report.snapshot import Snapshot
from optevo.report.trends import trend_tables
from optevo.store import children
from optevo.store.database import reading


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


def print_outcome(folder: Path) -> None:
    """The funnel, the winner's text and the verdict; without a funnel, the best on the proxies."""
    run = Snapshot.of(folder, children_too=False)
    funnel, last, winner = run.funnel, latest(run.funnels), run.winner
    if funnel and funnel.rungs:
        shown = [*map(tables.rung_table, funnel.rungs), tables.final_table(funnel.rungs[-1])]
        shown += trend_tables(funnel)
        shown += [table for sweep in run.sweeps for table in tables.sweep_tables(sweep)]
    else:
        with reading(folder) as store:
            shown = [tables.top_table(children.top(store, 5))]
    for table in shown:
        print_table(table)
    if winner and winner.validated:
        print(f"# {winner.name}, with its tuned settings")
        if winner.name in run.simplifications:
            print(f"# {run.simplifications[winner.name].relative}")
    if run.parts:
        print(f"# {outcome.parts_line(run.parts)}")
    if winner:
        print(source(readable(winner.program)))
    if funnel and funnel.rungs and run.selection and run.selection.tasks:
        print(outcome.overfitting_line(run.selection))
    for each in run.funnels:
        if each is not funnel:
            print(f"{outcome.funnel_title(each)}: {outcome.verdict_line(each)}")
    if lost := outcome.lost_children_line(run.totals):
        print(lost)
    if funnel:
        which = f"Funnel {funnel.number} stands. " * (funnel is not last)
        print(f"Verdict: {which}{outcome.verdict_line(funnel)}")
    else:
        print(
            f"Not validated. To do that: {suggested('funnel', folder, [run.config], run.origins)}"
        )
    if lost or (last and (last.failures or not last.finished)):
        configs = [run.config, *([last.config] if last else [])]
        print(f"To try again: {suggested('resume', folder, configs, run.origins)}")
