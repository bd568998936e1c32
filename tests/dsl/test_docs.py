"""The language's manual says what the code does."""

import re
from pathlib import Path

from optevo.dsl import syntax
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.analysis.plan import plan
from optevo.dsl.analysis.typecheck import slot_shapes
from optevo.dsl.library import BUILT_IN, built_in
from optevo.dsl.ops import OP_SETS, OPS
from optevo.dsl.parsing import functions, parser, signature
from optevo.files import MAX_CHARACTERS
from tests.support.programs import rule

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text("utf-8")
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def table(heading):
    """The cells of the first table under a heading."""
    text = re.search(rf"^#+ {heading}\n.*?^\| --- [^\n]*\n(.*?)(\n\n|\Z)", PAGE, re.M | re.S)[1]
    return [[cell.strip() for cell in row.strip("|").split("|")] for row in text.splitlines()]


def result_of(op, needed):
    if op.overloads and op.result is None:
        results = dict.fromkeys(each[-1].name.lower() for each in op.overloads)
        return " or ".join(results)
    examples = {"scalar": "1", "left": "left_gram(g)", "right": "right_gram(g)", None: "1"}
    default = "left" if op.overloads else None
    operands = ", ".join(examples[needed.get(name, default)] for name in op.parameters)
    [shape] = slot_shapes(rule(f"g, {op.name}({operands})", "m"))
    [widest] = slot_shapes(rule(f"g, {op.name}({operands.replace('1', 'g', 1)})", "m"))
    return shape.name.lower() if shape == widest else "widest operand"


def op_cells(op):
    call = f"{op.name}({', '.join(op.parameters)})"
    others = [*op.aliases, *[f"x {op.symbol} y"] * bool(op.symbol)]
    needed = {name: shape.name.lower() for name, shape in op.requires}
    meaning = f"`{op.summary}`" if op.summary == op.definition else op.summary.replace("*", r"\*")
    meaning += "".join(f"; `{name}` has type {shape}" for name, shape in needed.items())
    return [f"`{call}`", ", ".join(f"`{each}`" for each in others), result_of(op, needed), meaning]


def test_the_op_reference_is_the_op_table():
    for name in OP_SETS:
        assert table(f"The `{name}` set") == [op_cells(OPS[op]) for op in OP_SETS[name]]


def test_the_built_ins_are_listed_with_their_slots_and_constants():
    def cells(program):
        constants = ", ".join(f"`{name}`" for name, _ in program.constants)
        slots = ", ".join(shape.name.lower() for shape in slot_shapes(program))
        return [f"`{program.name}`", slots, constants]

    listed = [row[:3] for row in table("Built-in programs")]
    assert sorted(listed) == sorted(cells(built_in(name)) for name in BUILT_IN)


def test_the_limits():
    limits = [MAX_CHARACTERS, syntax.MAX_STATEMENTS, syntax.MAX_NESTING]
    limits += [signature.MAX_SLOTS, functions.MAX_CUSTOM_OPS, syntax.MAX_NAME]
    assert [row[1] for row in table("Limits")] == [f"{limit:,}" for limit in limits]


def test_the_examples_of_equivalence():
    for heading, equal in (("What is merged", True), ("What is kept apart", False)):
        for first, second, *_ in table(heading):
            prints = {fingerprint(rule(text.strip("`"))) for text in (first, second)}
            assert (len(prints) == 1) == equal, first


def test_the_example_programs_are_what_the_text_says():
    lion, adam, _, small, lazy, averaged = (parser.parse(x) for x in BLOCKS if "def " in x)
    assert fingerprint(lion) == fingerprint(built_in("lion"))
    assert fingerprint(adam) == fingerprint(built_in("adam"))
    assert [shape.name for shape in slot_shapes(small)] == ["ROW", "SCALAR"]
    assert [plan(lazy).on(role).slots for role in ("hidden", "head")] == [{"m"}, {"m", "v"}]
    assert averaged.outputs == ("update", "eval_weights")


def test_the_python_example_runs():
    [block] = [block for block in BLOCKS if "def " not in block]
    names = {}
    exec(block, names)
    assert (names["params"]["kernel"] < 1).all()
