"""Joins common pairs of element-wise instructions, each of which would be a pass over a row."""

from collections import Counter

from optevo.dsl.engines.assembly import Assembly, Instruction, View
from optevo.dsl.engines.bytecode import FUSED, Unit


def fused(assembly: Assembly) -> list[Instruction]:
    """They may round otherwise, so programs that the basic interpreter runs do without them."""
    views = [x for each in assembly.instructions for x in each.operands if isinstance(x, View)]
    reads = Counter(view.register for view in (*views, *assembly.carried.values()))
    kept: dict[tuple[bool, int], Instruction] = {}

    def need(each: Instruction) -> object:
        return each.unit, each.mask, assembly.conditions[each.segment]

    for outer in assembly.instructions:
        joined = outer
        for operands in (outer.operands, outer.operands[::-1])[: 1 + (outer.form.op.name == "add")]:
            *others, last = operands
            if not isinstance(last, View) or reads[last.register] > 1:
                continue
            inner = kept.get((False, last.register))
            form = inner and FUSED.get((outer.form.op, inner.form.op))
            if inner and form and outer.unit >= Unit.ROW and need(inner) == need(outer):
                del kept[False, inner.target]
                operands = (*others, last.scale, last.offset, *inner.operands)
                joined = outer._replace(form=form, operands=operands)
                break
        kept[outer.unit is Unit.SMALL, outer.target] = joined
    return list(kept.values())
