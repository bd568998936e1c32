"""The commands that read a run: status, top and lineage."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from optevo.cli.common import JsonOption, app, print_json
from optevo.cli.options import RunArgument
from optevo.errors import InputError

if TYPE_CHECKING:
    from optevo.store.search_records import Child


@app.command()
def status(run: RunArgument, as_json: JsonOption = False) -> None:
    """Print a run's counters and progress."""
    from optevo.api.run import Run
    from optevo.report import outcome

    opened = Run(run)
    now = opened.status()
    if as_json:
        print_json(now)
        return
    if opened.searches:
        _print_counters(now)
    elif not now["funnels"]:
        print("This run holds no search and no funnel.")
    if now["failures"]:
        print(f"failed    {outcome.lost_children_line(opened.totals)}")
    if funnel := opened.funnel:
        print(f"rungs     {', '.join(f'{scale:,}x' for scale in now['rungs_done']) or 'none yet'}")
        print(f"verdict   {outcome.verdict_line(funnel)}")
        for each in opened.funnels:
            verdict = "as above." if each.number == funnel.number else outcome.verdict_line(each)
            print(f"{outcome.funnel_title(each)}: {verdict}")


def _print_counters(now: dict[str, Any]) -> None:
    from optevo.workers.progress import duration

    budget = " or ".join(f"{limit:,.10g} {unit}" for unit, limit in now["budget"].items() if limit)
    outcomes = ", ".join(f"{n:,} {kind}" for kind, n in now["outcomes"].items() if kind != "cached")
    print(f"proposed  {now['proposed']:,} in {duration(now['seconds'])}, of a budget of {budget}")
    print(f"cached    {now['cached']:,}")
    print(f"trained   {now['trained']:,}" + f" ({outcomes})" * bool(outcomes))
    if now["best"] is not None:
        print(f"best      program {now['best']}, fitness {now['best_fitness']:+.3f}")


@app.command()
def top(
    run: RunArgument,
    count: Annotated[int | None, typer.Option("-n", min=1, help="How many; by default 10.")] = None,
    front: Annotated[
        bool, typer.Option("--front", help="The Pareto front of gain, cost and state.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """List a run's best distinct programs, by fitness on the proxies."""
    from optevo.api.run import Run
    from optevo.report.tables import top_table
    from optevo.report.terminal import print_table

    best = Run(run).front()[:count] if front else Run(run).top(count or 10)
    if as_json:
        print_json([_child_json(child) for child in best])
    else:
        print_table(top_table(best))


@app.command()
def lineage(
    program: Annotated[str, typer.Argument(metavar="RUN:ID", help="Or RUN:best.")],
    as_json: JsonOption = False,
) -> None:
    """Show which mutations led to a program, and what each gained."""
    from optevo.api.run import Run
    from optevo.report.tables import lineage_table
    from optevo.report.terminal import print_table

    folder, colon, which = program.rpartition(":")
    if not colon:
        raise InputError(f"expected RUN:ID or RUN:best, not {program!r}")
    line = Run(folder).lineage(which)
    if as_json:
        print_json([_child_json(child) for child in line])
    else:
        print_table(lineage_table(line))


def _child_json(child: "Child") -> dict[str, Any]:
    kept = "id", "fingerprint", "fitness", "gain", "cost", "parent", "mutation", "state"
    return {name: getattr(child, name) for name in kept} | {
        "statements": child.live,
        "source": str(child.program()),
    }
