"""Signs that a valid rule is not what its author meant, each with its fix.

The parser refuses such a rule unless it is marked `@as_written`, and the printer marks it. So an
evolved program, which may be as odd as it likes, reads back as itself.
"""

from collections.abc import Iterator
from typing import NamedTuple

from optevo.dsl.intent.behaviour import Result, result_of
from optevo.dsl.intent.names import is_count, is_gradient, is_rate, is_weights, stem
from optevo.dsl.rule import EVAL_WEIGHTS, LR, STEP, Rule, Statement

AS_WRITTEN = "as_written"

_CONVENTION = "training subtracts what a program returns"
_AS_WEIGHTS = "if it is the new weights, return the old ones minus these"
_RESULTS = {
    Result.NEGATIVE_UPDATE: "this would climb the loss: "
    f"{_CONVENTION}, so change its sign, as in 'return lr * g'; or {_AS_WEIGHTS}",
    Result.WEIGHTS_UPHILL: "this returns the weights, but not moved against the gradient: "
    f"{_CONVENTION}, as in 'return lr * g'",
}


class Doubt(NamedTuple):
    """`statement` is an index, which is -1 for the `def` and past the last for the `return`."""

    cause: str
    statement: int


def needs_mark(rule: Rule) -> bool:
    """The mark also tells evaluation weights from a slot that had the name before they existed."""
    odd = EVAL_WEIGHTS in rule.slots or _is_named_as_weights(rule) or any(_in_the_text(rule))
    return odd or result_of(rule) is not Result.UPDATE


def doubts(rule: Rule) -> Iterator[Doubt]:
    """The likeliest cause first. Returning the new weights is none, as the parser converts it."""
    yield from _in_the_text(rule)
    if cause := _RESULTS.get(result := result_of(rule)):
        yield Doubt(cause, len(rule.statements))
    if result is Result.UPDATE and _is_named_as_weights(rule):
        cause = f"{_CONVENTION}, so call the result 'update'; or {_AS_WEIGHTS}"
        yield Doubt(cause, len(rule.statements))


def _is_named_as_weights(rule: Rule) -> bool:
    return stem(rule.returns[0]) == stem(rule.weights)


def _in_the_text(rule: Rule) -> Iterator[Doubt]:
    assigned = {each.target for each in rule.statements}
    following = dict(zip(rule.slots, rule.returns[1:], strict=True))
    strays = [slot for slot, value in following.items() if stem(value) != stem(slot)]
    yield from (Doubt(cause, -1) for cause in _misplaced_inputs(rule, strays, assigned))
    returned = {stem(each) for each in rule.returns if each in assigned}
    if any(stem(slot) in returned for slot in strays) or _trade_places(rule, strays):
        expected = ", ".join(["update", *rule.slots])
        cause = f"return the update and then the slots in their own order: 'return {expected}'"
        yield Doubt(cause, len(rule.statements))
    for slot, value in following.items():
        if slot == value and slot not in assigned:
            yield Doubt(f"the slot {slot!r} is never written, so it stays 0; {_use(slot)}", -1)
    if EVAL_WEIGHTS in {*assigned, *dict(rule.constants)} - {*rule.slots}:
        yield Doubt(f"to be scored, {EVAL_WEIGHTS!r} must be a parameter and be returned", -1)
    yield from _miscounted(rule)


def _misplaced_inputs(rule: Rule, strays: list[str], assigned: set[str]) -> Iterator[str]:
    order = "the weights come first and the gradient second, as in 'def train(w, g, m, lr)'"
    first, second = rule.weights, rule.gradient
    kept = stem(second) in {stem(each) for each in rule.returns[1:] if each in assigned}
    if (is_gradient(first) or is_weights(second)) and not is_gradient(second):
        yield f"{order}, but here the weights are {first!r} and the gradient is {second!r}"
    for slot in strays:
        signs = is_gradient(slot) + (not is_gradient(second)) + (kept and slot not in assigned)
        if signs > 1:
            yield f"{order}, but here the gradient is {second!r}, and {slot!r} is a slot"
        if is_weights(slot) and not is_weights(first):
            yield f"{order}, but here the weights are {first!r}, and {slot!r} is a slot"


def _trade_places(rule: Rule, strays: list[str]) -> bool:
    """Whether two slots are each made from the other, and neither from itself."""
    if len(strays) < 2:
        return False
    sources: dict[str | float, set[str]] = {slot: {slot} for slot in strays}
    for target, _, operands in rule.statements:
        sources[target] = set[str]().union(*(sources.get(each, ()) for each in operands))
    made = {s: sources.get(x, set()) for s, x in zip(rule.slots, rule.returns[1:], strict=True)}
    loose = {slot for slot in strays if slot not in made[slot]}
    return any(slot in made[other] for slot in loose for other in made[slot] & loose)


def _use(slot: str) -> str:
    if is_count(slot) or is_rate(slot):
        return f"training fills in only {STEP!r} and {LR!r}, so use that name and do not return it"
    return f"return its new value, or make it a constant: '*, {slot}=0.9'"


def _miscounted(rule: Rule) -> Iterator[Doubt]:
    """A count from 0 and a count from 1 give different bias corrections."""
    counters = set(filter(is_count, rule.slots))
    for index, each in enumerate(rule.statements):
        if each in (Statement(STEP, "add", (STEP, 1.0)), Statement(STEP, "add", (1.0, STEP))):
            yield Doubt(f"{STEP!r} is already 1 in the first update; remove this line", index)
        if each.op in ("power", "divide", "sqrt") and each.operands[-1] in counters:
            cause = f"the slot {each.operands[-1]!r} is 0 in the first update"
            yield Doubt(f"{cause}; use {STEP!r}, which counts from 1 and is not returned", index)
        counters.discard(each.target)
