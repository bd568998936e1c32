"""Makes a program of a file's last function: as it is written, or as its author meant it."""

import ast
from typing import NoReturn

from optevo.dsl.analysis.typecheck import ShapeError, slot_shapes
from optevo.dsl.intent.behaviour import Result, grows_with, result_of
from optevo.dsl.intent.doubts import AS_WRITTEN, doubts
from optevo.dsl.intent.names import is_rate, may_be_rate
from optevo.dsl.parsing import functions
from optevo.dsl.parsing.convention import renamed, returning_update
from optevo.dsl.parsing.module import Module
from optevo.dsl.parsing.signature import Signature, parameter_fault, read_signature
from optevo.dsl.program import LR, PROGRESS, STEP, Program
from optevo.dsl.syntax import Flattener
from optevo.errors import InputError


class Reader:
    def __init__(self, module: Module, name: str) -> None:
        *helpers, self._function = module.functions
        custom = functions.custom_ops(helpers, module, name)
        if helpers:
            functions.refuse_uncalled(module.functions, name)
        if cause := parameter_fault(self._function):
            raise InputError(f"{name}, line {self._function.lineno}: {cause}")
        outer = functions.outer_constants(module, name)
        # An op has the number written into it, so a tuner must not change it for the rest alone.
        *shared, own = (functions.outer_names(each, module) for each in module.functions)
        named = {key: value for key, value in outer.items() if key in own.difference(*shared)}
        self._body = functions.opened(self._function, module, name, custom, named)
        last = self._function.body[-1]
        values = _returned(last, self._body)
        self._returns = tuple(map(self._body.variable, values))
        signature = read_signature(self._function, values, outer, self._body)
        self._signature = signature._replace(defaults=signature.defaults | named)
        if len(values) != 1 + len(signature.slots):
            self._body.fail(last, _wrong_return(signature))

    def as_written(self, rate: str = LR) -> Program:
        """`rate` is what the learning rate is called."""
        for name, value in self._signature.defaults.items():
            if value is None and name != rate:
                cause = f"{name!r} needs a plain number as its default, as in '{name}=0.9'"
                self._fail(-1, f"{cause}; training fills in only {LR}, {STEP} and {PROGRESS}")
        return self._program(rate)

    def as_meant(self) -> Program:
        rate = self._rate()
        program = self.as_written(rate)
        for cause, statement in doubts(program):
            self._fail(statement, f"{cause}. If it is meant, put '@{AS_WRITTEN}' above the def")
        program = _as_update(program)
        if rate not in self._signature.defaults and grows_with(program, STEP):
            self._fail(-1, f"{STEP!r} counts the updates; call the learning rate {LR!r}")
        return program

    def _rate(self) -> str:
        names = self._signature.defaults
        if LR in names:
            return LR
        greek = filter(may_be_rate, names)
        likely = (name for name in greek if grows_with(_as_update(self._program(name)), LR))
        return next(filter(is_rate, names), None) or next(likely, LR)

    def _program(self, rate: str) -> Program:
        """A constant that lacks a default has a stand-in."""
        weights, gradient, slots, defaults, count = self._signature
        lr = defaults.get(rate)
        program = Program(
            weights,
            gradient,
            slots,
            lr=1.0 if lr is None else lr,
            constants=tuple((k, 0.5 if x is None else x) for k, x in defaults.items() if k != rate),
            statements=tuple(self._body.statements),
            returns=self._returns,
            name=self._body.origin,
            summary=_summary(self._function),
        )
        if (rate, count) != (LR, STEP):
            program = renamed(program, {rate: LR, count: STEP})
        try:
            slot_shapes(program)
        except ShapeError as error:
            self._fail(error.statement, str(error))
        return program

    def _fail(self, statement: int, cause: str) -> NoReturn:
        lines = [*self._body.lines, self._function.body[-1].lineno, self._function.lineno]
        raise InputError(f"{self._body.origin}, line {lines[statement]}: {cause}") from None


def _as_update(program: Program) -> Program:
    return returning_update(program) if result_of(program) is Result.NEW_WEIGHTS else program


def _returned(node: ast.stmt, body: Flattener) -> list[ast.expr]:
    if not isinstance(node, ast.Return) or node.value is None:
        body.assignment(ast.Pass() if isinstance(node, ast.Return) else node)
        cause = "the function must end by returning the update, or the new weights, and each slot"
        body.fail(node, f"{cause}, as in 'return update, m'")
    return node.value.elts if isinstance(node.value, ast.Tuple | ast.List) else [node.value]


def _wrong_return(signature: Signature) -> str:
    expected = ", ".join(["update", *signature.slots])
    return (
        f"return the update and then each state slot, as in 'return {expected}'. The parameters "
        f"are the weights, then the gradient, then slots; {LR} is the learning rate, {STEP} counts "
        "from 1, and a constant goes after '*' with its default"
    )


def _summary(function: ast.FunctionDef) -> str:
    """The docstring's first line, which is shown in terminals and so may hold no control codes."""
    line = (ast.get_docstring(function) or "").partition("\n")[0]
    return "".join(filter(str.isprintable, line))
