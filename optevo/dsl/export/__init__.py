"""A program as a standalone source file for optax or PyTorch. Neither library is imported here."""

import re
from collections.abc import Iterable
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from optevo.dsl.algebra.readable import readable
from optevo.dsl.export.lines import free_name
from optevo.dsl.export.to_optax import OptaxTranslator
from optevo.dsl.export.to_torch import TorchTranslator
from optevo.dsl.program import Program
from optevo.errors import InputError, unknown

TARGETS = {"optax": OptaxTranslator, "torch": TorchTranslator}
_WIDTH = 100


def export(program: Program, to: str) -> str:
    """The text of a Python module that needs only the library `to`: "optax" or "torch"."""
    if to not in TARGETS:
        raise InputError(unknown("export target", to, TARGETS))
    translator = TARGETS[to](readable(program))
    rule = translator.rule()
    keywords = _keywords(translator.constants, translator.reserved_keywords)
    zeros = translator.zeros()
    helpers = translator.helpers.needed_by([*rule.lines, *zeros.values()])
    # What is rendered is Python, so a user's text is escaped for that and not for HTML.
    templates = Environment(
        loader=PackageLoader(__name__),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "docstring": _in_docstring,
        "listed": _listed,
        "within": lambda item, template: template.format(item),
    }
    return templates.get_template(f"{to}.py.jinja").render(
        name=Path(program.name).name,
        translator=translator,
        program=translator.program,
        rule=rule,
        zeros=zeros,
        keywords=keywords,
        helpers=helpers,
        imports=translator.helpers.imports_of(helpers),
    )


def _keywords(constants: dict[str, float], reserved: frozenset[str]) -> dict[str, float]:
    """The constants under their own names, but for the few that a signature cannot take."""
    keywords: dict[str, float] = {}
    for name, default in constants.items():
        taken = {*reserved, *keywords, *constants.keys() - {name}}
        keywords[free_name(name, taken)] = default
    return keywords


def _in_docstring(text: str) -> str:
    return repr(text)[1:-1].replace('"', '\\"')


def _listed(items: Iterable[str], before: str, after: str, indent: int = 0) -> str:
    """Items between brackets: on one line if they fit, and else on lines of their own."""
    text = ", ".join(items)
    if indent + len(before + text + after) <= _WIDTH:
        return before + text + after
    pieces = re.findall(rf"(.{{1,{_WIDTH - indent - 5}}}(?:,|$)|[^,]+,?) ?", text)
    return f"\n{' ' * indent}".join([before, *(f"    {piece}" for piece in pieces), after])
