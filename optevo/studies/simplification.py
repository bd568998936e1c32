"""Simplifies by algebra, and then by dropping and rounding what training shows not to matter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from optevo.dsl.algebra.exact import simplify_exact
from optevo.dsl.algebra.naming import with_names
from optevo.dsl.algebra.relatives import relative
from optevo.dsl.library import built_in
from optevo.dsl.program import WEIGHT_DECAY, Program
from optevo.dsl.rewrite import with_weight_decay
from optevo.proxy_tasks.facts import TaskFacts
from optevo.store.study_records import Simplification, Step
from optevo.studies.cuts import Cut, cuts, is_slight
from optevo.studies.harm import Judge
from optevo.training.procedure import Procedure
from optevo.training.setting import near_one, rounded

_MAX_STEPS = 40
_ALGEBRA_SECONDS = 20
"""Far more than it takes, so that the result does not depend on how busy the machine is."""

_relative = lru_cache(maxsize=8)(relative)


def simplify_by_algebra(program: Program) -> Simplification:
    simple = _exact(program)
    return _result(simple, _first_steps(program, simple))


def simplify(
    program: Program,
    facts: Mapping[str, TaskFacts],
    tasks: Sequence[str],
    seed: int,
    guards: Sequence[str] = (),
    *,
    widest: bool = False,
) -> Procedure[Simplification]:
    """A cut must keep the mean gain on `tasks`, and do no plain harm on any task or guard."""
    current = _exact(program)
    steps = _first_steps(program, current)
    judge = Judge(facts, tasks, guards, seed, current, steps, widest)
    while not _is_known(current) and (
        shorter := (yield from judge.first_harmless(_untried(current, judge.original, steps)))
    ):
        current = _exact(shorter)
    if len(steps) >= _MAX_STEPS:
        steps.append(Step("keep the rest, as the tries are used up", len(current.statements)))
    current = with_names(current)
    current = (yield from judge.first_harmless(_roundings(current, program))) or current
    if judge.is_blind:
        steps.append(
            Step("keep the rest, as it diverges or learns nothing", len(current.statements))
        )
    current = with_names(judge.rescaled(current))
    steps.append(Step("name the constants and slots", len(current.statements)))
    return _result(current, steps)


def _exact(program: Program) -> Program:
    return replace(simplify_exact(program, _ALGEBRA_SECONDS), name=program.name)


def _result(program: Program, steps: list[Step]) -> Simplification:
    return Simplification(str(program), steps, _relative(program).description)


def _first_steps(given: Program, simple: Program) -> list[Step]:
    return [
        Step("as given", len(given.statements)),
        Step("rewrite exactly", len(simple.statements)),
    ]


def _is_known(program: Program) -> bool:
    """Whether it is a built-in, and no longer than that: a name tells more than a cut would."""
    found = _relative(program)
    if not (found.identical and found.name):
        return False
    known = built_in(found.name)
    known = with_weight_decay(known) if WEIGHT_DECAY in found.constants else known
    return len(with_names(program).statements) <= len(known.statements)


def _untried(program: Program, original: Program, steps: Sequence[Step]) -> Iterator[Cut]:
    """A cut that has failed is not tried again after each other one that succeeds."""
    last = max(index for index, step in enumerate(steps) if step.kept)
    failed = [step.description for step in steps[:last] if not step.kept]
    for each in cuts(program, original):
        if len(steps) >= _MAX_STEPS:
            return
        if each.description in failed:
            failed.remove(each.description)
        else:
            yield each


def _roundings(named: Program, given: Program) -> list[Cut]:
    """Of the constants that had no name. A number near 1 is rounded in its distance from 1."""
    free = {name: value for name, value in named.constants if name not in dict(given.constants)}
    variants = {}
    for digits in (1, 2, 3):
        values = {
            name: near_one(1 - x, digits) if 0.5 < x < 1.5 else rounded(x, digits)
            for name, x in free.items()
        }
        if changed := [f"{name} to {x:g}" for name, x in values.items() if x != free[name]]:
            variants[f"round {', '.join(changed)}"] = named.with_constants(**values)
    return [Cut(text, each, is_slight(named, each)) for text, each in variants.items()]
