"""Fills the templates. Every value is escaped, unless it is a chart."""

import re
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from optevo.dsl.algebra.formula import math_lines
from optevo.dsl.algebra.readable import readable
from optevo.dsl.parsing.parser import restore
from optevo.dsl.printer import source
from optevo.report import commands, outcome, tables
from optevo.report.html import drawing, funnel_charts, programs, search_charts
from optevo.report.trends import trends
from optevo.workers.progress import duration

_NUMBER = re.compile(r"[-+<>~]?\d[\d,.]*(e[-+]\d+)?(x.*|%.*| \[.*| ms)?|-|diverged|")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.html.jinja").render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "commands": commands,
        "drawing": drawing,
        "funnel_charts": funnel_charts,
        "outcome": outcome,
        "programs": programs,
        "search_charts": search_charts,
        "tables": tables,
        "trends": trends,
        "version": version("optevo"),
    }
    environment.filters |= {
        "code": lambda program: source(readable(program)),
        "digest": lambda text: b64encode(sha256(text.encode()).digest()).decode(),
        "duration": duration,
        "math_lines": math_lines,
        "number": tables.number,
        "numeric_columns": _numeric_columns,
        "restore": restore,
    }
    return environment


def _numeric_columns(table: tables.Table) -> Sequence[bool]:
    columns = range(len(table.header))
    return [all(_NUMBER.fullmatch(row[n]) for row in table.rows) for n in columns]
