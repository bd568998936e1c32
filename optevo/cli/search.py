"""The commands that evolve programs: search and resume."""

from typing import TYPE_CHECKING, Annotated

import typer

from optevo.cli import options
from optevo.cli.common import NO_VERDICT, JsonOption, app, print_json

if TYPE_CHECKING:
    from optevo.api.run import Run

Minutes = Annotated[float | None, typer.Option(help="Minutes of evolution in all.")]
Programs = Annotated[int | None, typer.Option(help="Children to propose in all.")]


@app.command()
def search(
    config: Annotated[str, typer.Argument(help="A preset or a TOML file.")] = "default",
    out: options.Out = None,
    seed: options.Seed = None,
    minutes: Minutes = None,
    programs: Programs = None,
    tasks: options.Tasks = None,
    overrides: options.Overrides = None,
    funnel: Annotated[bool, typer.Option(help="Validate the finalists.")] = True,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: JsonOption = False,
) -> None:
    """Evolve optimizers, validate the finalists, and print the verdict."""
    from optevo.api.search import run_search
    from optevo.configs.loading import parse_overrides

    with options.working(workers, address) as where:
        run = run_search(
            config,
            out,
            seed=seed,
            minutes=minutes,
            programs=programs,
            tasks=tasks or (),
            overrides=parse_overrides(overrides or ()),
            funnel=funnel,
            **where,
        )
    print_run(run, as_json)


@app.command()
def resume(
    run: options.RunArgument,
    minutes: Minutes = None,
    programs: Programs = None,
    tasks: options.Tasks = None,
    optimizers: options.Optimizers = None,
    funnel: Annotated[bool | None, typer.Option(help="Validate. By default, as before.")] = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: JsonOption = False,
) -> None:
    """Go on with a search or a funnel, or extend a search with a larger budget."""
    from optevo.api import search as api

    with options.working(workers, address) as where:
        resumed = api.resume(
            run,
            minutes=minutes,
            programs=programs,
            tasks=tasks or (),
            optimizers=optimizers or (),
            funnel=funnel,
            **where,
        )
    print_run(resumed, as_json)


def print_run(run: "Run", as_json: bool) -> None:
    from optevo.funnel.history import latest
    from optevo.report.outcome import funnel_json
    from optevo.report.terminal import print_outcome

    funnel = latest(run.funnels)
    if as_json:
        print_json({"run": str(run), **run.status(), **(funnel_json(funnel) if funnel else {})})
    else:
        print_outcome(run.folder)
        print(f"The run is in {run}")
    if funnel and funnel.failures:
        raise typer.Exit(NO_VERDICT)
