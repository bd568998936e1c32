"""A program as a standalone source file for optax or PyTorch. Neither library is imported here."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from optevo.dsl.algebra.readable import readable
from optevo.dsl.analysis.constants import aliases_of, kinds_of, sums_its_decay
from optevo.dsl.analysis.plan import plan
from optevo.dsl.export.copies import copies_of
from optevo.dsl.export.helpers import Helpers, shape_source
from optevo.dsl.export.lines import Rule, free_name
from optevo.dsl.export.to_optax import OptaxTranslator
from optevo.dsl.export.to_torch import TorchTranslator
from optevo.dsl.export.translator import Translator
from optevo.dsl.layouts.needs import ORDERLESS, layer_ops, needs_of, primitives_of
from optevo.dsl.ops import Scope
from optevo.dsl.program import EVAL_WEIGHTS, LR, PROGRESS, Program
from optevo.dsl.shapes import Shape
from optevo.dsl.tensors import ROLES, Role
from optevo.errors import InputError, unknown

TARGETS: dict[str, type[Translator]] = {"optax": OptaxTranslator, "torch": TorchTranslator}
_WIDTH = 100
_FILE_NAMES = (
    "widen",
    "in_lockstep",
    "tensors",
    "RULES",
    "NEEDS",
    "SLOTS",
    "rule",
    *(f"{role}_rule" for role in (*ROLES, "other")),
)


class _Variant(NamedTuple):
    name: str
    roles: list[Role]
    rule: Rule
    slots: list[str]
    diverges: bool


def export(program: Program, to: str, *, standalone: bool = True) -> str:
    """The text of a Python module that needs only the library `to`: "optax" or "torch".

    Unless it is `standalone`, it imports from optevo what it would else carry a copy of.
    """
    if to not in TARGETS:
        raise InputError(unknown("export target", to, TARGETS))
    kind, program = TARGETS[to], readable(program)
    needs, shapes = needs_of(program), plan(program).shapes
    features = {
        "always": True,
        "layouts": any(needs.values()),
        "progress": program.reads(PROGRESS),
        "evaluation": EVAL_WEIGHTS in program.slots,
        "rateless": not program.reads(LR),
        "summed_decay": sums_its_decay(program),
    }
    taken = copies_of(*chain(*kind.copied.values())).names
    helpers = Helpers(
        kind.library, kind.written, {*_FILE_NAMES, *kind.file_names, *taken}, kind.product
    )
    translator, variants = _variants(kind, program, helpers)
    reserved = {*kind.reserved_keywords, "tensors", "check_total_steps", "refuse_rate"}
    keywords, kinds = _keywords(translator.constants, reserved), kinds_of(program)
    slots = {name: shapes[name] for name in program.slots}
    text = "\n".join(line for variant in variants for line in variant.rule.lines)
    called = helpers.needed_by([text, *(shape_source(x, "w") for x in slots.values())])
    used = {*re.findall(r"(\w+)\(", "\n".join([text, *called]))} - features.keys() | {
        *filter(features.get, features)
    }
    wanted = [each for name, listed in kind.copied.items() if name in used for each in listed]
    copies = copies_of(*wanted * standalone)
    imports = [f"import {module}" for module in helpers.imports_of(called)]
    imports = copies.standard_imports(*imports, *["from typing import NamedTuple"] * kind.traces)
    imports += [f"from optevo.dsl.{x.replace(':', ' import ')}" for x in wanted if not standalone]
    return _template(to).render(
        name=Path(program.name).name,
        translator=translator,
        program=program,
        variants=variants,
        sums=len(translator.totals),
        alone=any(variant.diverges for variant in variants),
        slots=slots,
        keywords=keywords,
        kinds=dict(zip([LR, *keywords], map(kinds.get, [LR, *translator.constants]), strict=True)),
        aliases=aliases_of(program),
        needs=needs,
        ordered=any(layer_ops(program, role) - ORDERLESS for role in ROLES),
        helpers=called,
        copies=_spaced(copies.sources.values()),
        imports=imports,
        shape_source=shape_source,
        TREE=Shape.TREE,
        **features,
    )


@cache
def _template(to: str) -> Template:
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
    return templates.get_template(f"{to}.py.jinja")


def _variants(
    kind: type[Translator], program: Program, helpers: Helpers
) -> tuple[Translator, list[_Variant]]:
    """A rule for each role, but one for all the roles that the program treats alike."""
    found: list[_Variant] = []
    by_role = any(op.scope is Scope.ROLE for op in primitives_of(program, "hidden")) or any(
        x.conditions for x in plan(program).steps
    )
    for role in ROLES:
        if by_role or not found:
            translator = kind(program, role, helpers)
            rule = translator.rule()
        if not (same := [each for each in found if each.rule == rule]):
            slots = [each.name for each in translator.slots]
            found.append(_Variant(f"{role}_rule", [], rule, slots, translator.diverges))
        (same or found)[-1].roles.append(role)
    if len(found) == 2 and found[1].roles[1:]:
        found[1] = found[1]._replace(name="other_rule")
    return translator, found if found[1:] else [found[0]._replace(name="rule")]


def _spaced(definitions: Iterable[str]) -> str:
    """With blank lines between them, except between two constants."""
    text, was_constant = "", False
    for each in definitions:
        is_constant = not each.startswith(("def ", "class ", "@"))
        text += "\n" * (1 if was_constant and is_constant else 3) + each
        was_constant = is_constant
    return text.strip()


def _keywords(constants: dict[str, float], reserved: set[str]) -> dict[str, float]:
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
