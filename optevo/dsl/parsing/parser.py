"""From text to a checked program."""

import ast

from optevo.dsl.custom import CustomOp
from optevo.dsl.intent.doubts import AS_WRITTEN
from optevo.dsl.parsing.functions import custom_ops
from optevo.dsl.parsing.module import in_plain_signs, read_module
from optevo.dsl.parsing.reader import Reader
from optevo.dsl.parsing.signature import parameters, positional_names
from optevo.dsl.program import EVAL_WEIGHTS, LR, PROGRESS, STEP, Program, temporaries

_NO_PROGRAM = "no program here; expected 'def train(w, g, ..., lr):'"


def parse(text: str, name: str = "program") -> Program:
    """Read and check a program, as its author meant it. None of the text is run.

    Args:
        text: A function such as `def train(w, g, m, lr): ...`, after any ops of your own.
        name: What the program is called in errors and in tables.

    Raises:
        InputError: With the line and the cause, if the text is not a valid program. Also if it
            looks like a mistake, unless `@as_written` stands above the function.

    Example:
        >>> optevo.parse("def train(w, g, m, lr): m = g + 0.9 * m; return m * lr, m").slots
        ('m',)
    """
    module = read_module(in_plain_signs(text), name, _NO_PROGRAM)
    reader = Reader(module, name)
    return reader.as_written() if module.is_marked else reader.as_meant()


def restore(text: str, name: str = "program") -> Program:
    """Read a program that optevo stored as its `str`, with the meaning that it had then.

    A parameter whose name has since been reserved gets a number after it.
    """
    module = read_module(text, name, _NO_PROGRAM)
    if not module.is_marked:
        _free_reserved_names(module.functions[-1])
    return Reader(module, name).as_written()


def for_parse(stored: str) -> str:
    """Stored text as `parse` reads it, mostly without the time that reading it would take."""
    if not stored.startswith("@"):
        stored = str(restore(stored)) if _needs_renaming(stored) else f"@{AS_WRITTEN}\n{stored}"
    # A spreadsheet would take a leading `@` for a formula.
    return "# As stored.\n" * stored.startswith("@") + stored


def parse_ops(text: str, name: str) -> dict[str, CustomOp]:
    """Read ops of a user's own, each of which may call those before it."""
    module = read_module(in_plain_signs(text), name, "no op here; expected 'def my_op(x):'")
    return custom_ops(module.functions, module, name)


def _needs_renaming(stored: str) -> bool:
    """Its first and last lines tell."""
    first, last = stored.partition("\n")[0], stored.rstrip().rpartition("\n")[2]
    if PROGRESS not in first and EVAL_WEIGHTS not in first:
        return False
    return bool(_since_reserved(read_module(f"{first}\n{last}", "", _NO_PROGRAM).functions[-1]))


def _since_reserved(function: ast.FunctionDef) -> set[str]:
    """The real `progress` is positional and no slot, and the real `eval_weights` is marked."""
    positional = set(positional_names(function))
    returned = len(getattr(getattr(function.body[-1], "value", None), "elts", [None]))
    is_given = PROGRESS in positional and len(positional - {LR, STEP}) > returned + 1
    return {EVAL_WEIGHTS, *[PROGRESS] * (not is_given)}.intersection(parameters(function))


def _free_reserved_names(function: ast.FunctionDef) -> None:
    nodes = [each for each in ast.walk(function) if isinstance(each, ast.Name | ast.arg)]
    taken = {each.id if isinstance(each, ast.Name) else each.arg for each in nodes}
    for old in _since_reserved(function):
        for node in nodes:
            if getattr(node, field := "id" if isinstance(node, ast.Name) else "arg") == old:
                setattr(node, field, next(temporaries(taken, old)))
