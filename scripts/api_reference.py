"""Writes docs/api.md from the docstrings: python -m scripts.api_reference"""

import inspect
import re
import textwrap
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import optevo

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
IN_MODULES = (
    "proxy_tasks.builtin.build",
    "proxy_tasks.flops.training_flops",
    "proxy_tasks.schedules.schedule",
    "dsl.printer.source",
    "dsl.algebra.difference.difference",
    "dsl.algebra.exact.simplify_exact",
    "dsl.algebra.formula.latex_lines",
    "dsl.algebra.formula.math_lines",
    "dsl.algebra.naming.with_names",
    "dsl.algebra.relatives.relative",
    "dsl.algebra.same.same",
    "report.landscape.descend",
)
OPENING = """# API reference

`python -m scripts.api_reference` makes this page from the docstrings. The tests run every example,
after `import optevo` and in a folder where `runs/first` is a finished search.

Every job that trains on workers takes three more keywords, `**where`:

- `workers`: how many Ray workers. By default one for each core, and with 0 no Ray at all.
- `address`: `HOST:PORT` or `auto`, for an existing [cluster](clusters.md).
- `progress`: an object that is told of progress. By default nothing is told.
"""


def public() -> dict[str, Any]:
    names = (f"optevo.{name}" for name in (*sorted(optevo.__all__), *IN_MODULES))
    return {name: resolve_name(":".join(name.rsplit(".", 1))) for name in names}


def page() -> str:
    return "\n".join([OPENING, *(_entry(name, each) for name, each in public().items())])


def _entry(name: str, found: Any) -> str:
    text, _, example = (inspect.getdoc(found) or "").partition("\nExample:\n")
    text = re.sub(r"(?m)^    (\w+): ", r"- `\1`: ", text).replace("\n        ", "\n  ")
    text = re.sub(r"(?m)^(Args|Attributes):$", r"\1:\n", text).replace("Args:", "Arguments:")
    members = vars(optevo.Run).items() if found is optevo.Run else ()
    listed = [
        f"- `{key}{_signature(each)}`: {' '.join((each.__doc__ or '').split())}\n"
        for key, each in members
        if not key.startswith("_")
    ]
    call = f"`{found.__name__}{_signature(found)}`\n\n" * inspect.isfunction(found)
    methods = "".join(["\nMembers:\n\n", *listed]) * bool(listed)
    return f"## `{name}`\n\n{call}{text}{methods}\n```pycon\n{textwrap.dedent(example)}\n```\n"


def _signature(found: Any) -> str:
    if not inspect.isfunction(found):
        return ""
    parameters = inspect.signature(found).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(plain))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
