"""The commands that validate: funnel and replay."""

from dataclasses import asdict
from typing import Annotated

import typer

from optevo.cli import options
from optevo.cli.common import JsonOption, app, print_json
from optevo.cli.search import print_run


@app.command()
def funnel(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="(RUN or PROGRAM)...", help="A run enters with its finalists."),
    ] = None,
    out: options.Out = None,
    config: Annotated[
        str | None, typer.Option(help="A preset or a TOML file. By default the run's own.")
    ] = None,
    up_to: Annotated[float | None, typer.Option(help="The last rung's scale, up to 10000.")] = None,
    seed: options.Seed = None,
    tasks: options.Tasks = None,
    optimizers: options.Optimizers = None,
    overrides: options.Overrides = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: JsonOption = False,
) -> None:
    """Validate programs against tuned AdamW on ever larger tasks."""
    from optevo.api.funnel import run_funnel
    from optevo.configs.loading import parse_overrides

    with options.working(workers, address) as where:
        run = run_funnel(
            sources or (),
            out,
            config=config,
            up_to=up_to,
            seed=seed,
            tasks=tasks or (),
            optimizers=optimizers or (),
            overrides=parse_overrides(overrides or ()),
            **where,
        )
    print_run(run, as_json)


@app.command()
def replay(
    run: options.RunArgument,
    rung: Annotated[int | None, typer.Option(help="Only this rung, by its scale.")] = None,
    program: Annotated[str | None, typer.Option(help="Only this program, by its name.")] = None,
    verdicts_only: Annotated[
        bool, typer.Option("--verdicts-only", help="Leave out the runs that served tuning.")
    ] = False,
    tolerance: Annotated[
        float | None, typer.Option(help="Relative, on each run's loss. By default 0.001.")
    ] = None,
    tasks: options.Tasks = None,
    optimizers: options.Optimizers = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: JsonOption = False,
) -> None:
    """Train a run's recorded trials again. Exits with 1 if they disagree with the record."""
    from optevo.api import studies
    from optevo.funnel.replay import TOLERANCE
    from optevo.report.tables import rejudged_table, replay_table
    from optevo.report.terminal import print_table

    with options.working(workers, address) as where:
        result = studies.replay(
            run,
            rung=rung,
            program=program,
            verdicts_only=verdicts_only,
            tolerance=TOLERANCE if tolerance is None else tolerance,
            tasks=tasks or (),
            optimizers=optimizers or (),
            **where,
        )
    if as_json:
        print_json({"agrees": result.agrees, **asdict(result)})
    else:
        print_table(replay_table(result))
        if result.verdicts:
            print_table(rejudged_table(result))
        for change in result.changes:
            print(f"Since the record: {change}.")
        for conflict in result.conflicts:
            print(f"Within the record: {conflict}.")
        word = "agrees" if result.agrees else "DISAGREES"
        how = "in its verdicts" if result.verdicts else f"at a tolerance of {result.tolerance:g}"
        print(f"The replay {word} with the record, {how}.")
    raise typer.Exit(0 if result.agrees else 1)
