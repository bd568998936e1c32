"""The commands that read programs: show, same and diff."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from optevo.cli.common import PROGRAM_HELP, JsonOption, ProgramArgument, app, print_json
from optevo.errors import InputError

if TYPE_CHECKING:
    from optevo.dsl.program import Program

_First = Annotated[str, typer.Argument(metavar="A", help=PROGRAM_HELP)]
_Second = Annotated[str, typer.Argument(metavar="B", help=PROGRAM_HELP)]
_EXIT_CODES = {"equivalent": 0, "different": 1, "undecided": 3}


@app.command()
def show(
    program: ProgramArgument,
    raw: Annotated[bool, typer.Option("--raw", help="Keep redundant statements.")] = False,
    math: Annotated[bool, typer.Option("--math", help="Print formulas as text.")] = False,
    latex: Annotated[bool, typer.Option("--latex", help="Print formulas as LaTeX.")] = False,
    relatives: Annotated[
        bool, typer.Option("--relatives", help="Name the built-in that it is, or is nearest to.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Print a program without its redundant statements, or as formulas."""
    from optevo.api.programs import load

    if raw and (math or latex) and not as_json:
        raise InputError("formulas leave redundant statements out, so they cannot be --raw")
    shown = _shown(load(program), raw, math, latex, relatives)
    if as_json:
        print_json(shown)
        return
    if relatives:
        print("%" if latex and not math else "#", shown["relative"]["description"])
    if math:
        print(*shown["math"], sep="\n")
    if latex:
        aligned = " \\\\\n".join(f"  {line.replace(' = ', ' &= ', 1)}" for line in shown["latex"])
        print("\\begin{align*}", aligned, "\\end{align*}", sep="\n")
    if not math and not latex:
        print(shown["source"], end="")


@app.command()
def same(a: _First, b: _Second, as_json: JsonOption = False) -> None:
    """Prove two programs equivalent (exit 0) or show a counterexample (1); else exit 3."""
    from optevo.api.programs import load
    from optevo.dsl.algebra.same import same

    comparison = same(load(a), load(b))
    if as_json:
        print_json(comparison.as_json())
    else:
        print(comparison)
    raise typer.Exit(_EXIT_CODES[comparison.verdict])


@app.command()
def diff(a: _First, b: _Second, as_json: JsonOption = False) -> None:
    """Show how B differs from A, apart from dead code and the names of temporaries."""
    from optevo.api.programs import load
    from optevo.dsl.algebra.difference import difference

    found = difference(load(a), load(b))
    if as_json:
        print_json(found.as_json())
    else:
        print(found)


def _shown(
    program: "Program", raw: bool, math: bool, latex: bool, relatives: bool
) -> dict[str, Any]:
    from optevo.dsl.algebra.formula import latex_lines, math_lines
    from optevo.dsl.algebra.readable import readable
    from optevo.dsl.analysis.fingerprint import fingerprint
    from optevo.dsl.analysis.prune import prune
    from optevo.dsl.printer import source

    pruned = prune(program)
    shown: dict[str, Any] = {
        "source": source(program if raw else readable(program)),
        "fingerprint": fingerprint(program),
        "statements": len(pruned.statements),
        "state_slots": len(pruned.slots),
    }
    if math:
        shown["math"] = math_lines(program)
    if latex:
        shown["latex"] = latex_lines(program)
    if relatives:
        from optevo.dsl.algebra.relatives import relative

        shown["relative"] = relative(program).as_json()
    return shown
