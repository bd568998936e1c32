"""The commands that train given programs on one task: eval, compare and sweep."""

from dataclasses import asdict
from enum import StrEnum
from typing import Annotated, Any

import typer

from optevo.cli import options
from optevo.cli.common import NO_VERDICT, PROGRAM_HELP, JsonOption, app, print_json
from optevo.errors import InputError

Programs = Annotated[
    list[str],
    typer.Argument(
        metavar="PROGRAM...",
        help=f"{PROGRAM_HELP} Or module:name or file.py:name of an outside optimizer.",
    ),
]


class SweepKind(StrEnum):
    BATCH = "batch"
    SENSITIVITY = "sensitivity"


@app.command("eval")
def evaluate_programs(
    programs: Programs,
    task: options.Task = "mlp",
    seed: Annotated[int, typer.Option(help="For the weights and the batches.")] = 0,
    constants: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Override lr or a named constant."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train programs as they are written, and report their validation loss."""
    from optevo.api.programs import contestant_of, evaluate
    from optevo.configs.loading import parse_overrides
    from optevo.dsl.analysis.prune import prune
    from optevo.dsl.program import LR
    from optevo.proxy_tasks.named import TaskSet
    from optevo.report.tables import Table, number
    from optevo.report.terminal import print_table
    from optevo.training.contestant import ProgramContestant
    from optevo.workers.jax_settings import prefer_defaults

    prefer_defaults()
    values = parse_overrides(constants or ())
    loaded: list[Any] = []
    for each in (contestant_of(program, TaskSet()) for program in programs):
        given = each.rule if isinstance(each, ProgramContestant) else each
        loaded.append(given.with_constants(**values))
        if LR in values and isinstance(each, ProgramContestant) and not prune(each.rule).reads(LR):
            raise InputError(f"{each.name} never reads lr; multiply its update by a parameter lr")
    results = list(zip(programs, evaluate(loaded, task, seed), strict=True))
    if as_json:
        kept = "status", "loss", "metric", "steps", "seconds"
        print_json([{"name": n} | {key: getattr(r, key) for key in kept} for n, r in results])
        return
    rows = [
        (name, r.status, number(r.loss), number(r.metric), str(r.steps), f"{r.seconds:.3g} s")
        for name, r in results
    ]
    print_table(Table("", ("program", "status", "loss", "metric", "steps", "time"), rows))


@app.command()
def compare(
    programs: Annotated[
        list[str] | None, typer.Argument(metavar="[PROGRAM...]", help="By default all built-ins.")
    ] = None,
    task: options.Task = "mlp",
    max_memory: Annotated[
        str | None,
        typer.Option(help="A limit on optimizer state, such as 1x (the weights) or 64MB."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Fresh seeds for each.")] = 5,
    seed: options.Seed = None,
    out: options.Out = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: JsonOption = False,
) -> None:
    """Tune programs equally on a task, rank them, and recommend one."""
    from optevo.api import studies
    from optevo.report.outcome import comparison_json, recommendation_line
    from optevo.report.tables import comparison_table
    from optevo.report.terminal import print_table

    with options.working(workers, address) as where:
        result = studies.compare(
            programs, task, max_memory=max_memory, seeds=seeds, seed=seed, out=out, **where
        )
    if as_json:
        print_json(comparison_json(result))
    else:
        print_table(comparison_table(result))
        print(recommendation_line(result))
    if result.rung.failures:
        raise typer.Exit(NO_VERDICT)


@app.command()
def sweep(
    kind: SweepKind,
    programs: Programs,
    task: options.Task = "mlp",
    batch_sizes: Annotated[
        list[int] | None,
        typer.Option(
            "--batch-size", min=1, help="May be repeated. By default 1 to the full batch."
        ),
    ] = None,
    examples: Annotated[
        int | None, typer.Option(min=1, help="Hold the examples seen, rather than the steps.")
    ] = None,
    seed: options.Seed = None,
    out: options.Out = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: JsonOption = False,
) -> None:
    """Map loss against batch size, or against learning rate and weight decay."""
    from optevo.api import studies
    from optevo.report.tables import sweep_tables
    from optevo.report.terminal import print_table

    with options.working(workers, address) as where:
        result = studies.sweep(
            kind.value,
            programs,
            task,
            batch_sizes=batch_sizes or (),
            examples=examples,
            seed=seed,
            out=out,
            **where,
        )
    if as_json:
        print_json(asdict(result))
        return
    for table in sweep_tables(result):
        print_table(table)
