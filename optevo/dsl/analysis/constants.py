"""What a program's constants are for, as far as an optimizer's arguments must know."""

import re

from optevo.dsl.analysis.dataflow import upstream
from optevo.dsl.analysis.plan import is_global, plan
from optevo.dsl.program import LR, WEIGHT_DECAY, Program

_SHARES = re.compile(r"(.*_)?(b\d|beta_?\d?|momentum|rho)")
_SIZES = re.compile(rf"{LR}|{WEIGHT_DECAY}.*|eps(ilon)?(_.*)?")


def kinds_of(program: Program) -> dict[str, str]:
    """An average's rate is a `share`, and a rate, decay or epsilon a `size`, if its default is."""
    rates = {each.operands[2] for each in program.statements if each.op == "interpolate"}
    kinds = {}
    for name, default in {LR: program.lr, WEIGHT_DECAY: 0.0, **dict(program.constants)}.items():
        if _SIZES.fullmatch(name):
            kinds[name] = "size" if default >= 0 else "any"
        else:
            is_rate = name in rates or _SHARES.fullmatch(name)
            kinds[name] = "share" if is_rate and 0 <= default < 1 else "any"
    return kinds


def aliases_of(program: Program) -> dict[str, list[str]]:
    """The constants that `torch.optim` would call `betas` or `momentum`."""
    own = dict(program.constants).keys()
    for names in (["momentum"], ["beta"], ["b1", "b2"], ["beta1", "beta2"], ["b1"], ["beta1"]):
        if own >= {*names}:
            return {} if names == ["momentum"] else {"betas" if names[1:] else "momentum": names}
    return {}


def sums_its_decay(program: Program) -> bool:
    """Whether one tensor's weight decay can change the update of another."""
    rule = plan(program).program
    summed = [x for each in rule.statements if is_global(each.op) for x in each.operands]
    return WEIGHT_DECAY in upstream(rule, summed, rule.gradient)
