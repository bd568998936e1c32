"""What can be tuned and trained: a program, or an outside optimizer. Both can be pickled."""

from dataclasses import dataclass
from functools import cached_property, partial

from optevo.dsl.analysis.cost import work
from optevo.dsl.analysis.prune import prune
from optevo.dsl.parsing.parser import restore
from optevo.dsl.program import LR, WEIGHT_DECAY, Program
from optevo.dsl.rewrite import SCALE, scaled, with_weight_decay
from optevo.dsl.tensors import ROLES, Tensor
from optevo.training.outside import OutsideContestant, is_outside
from optevo.training.setting import Setting, rounded

_EVERY_ROLE = [Tensor((32, 32), role, (0,) * (role != "vector"), (1,)) for role in ROLES]


@dataclass(frozen=True)
class ProgramContestant:
    rule: Program
    decays = True
    """Any program can be given weight decay."""

    @property
    def name(self) -> str:
        return self.rule.name

    @cached_property
    def identity(self) -> str:
        """Text that is equal only for contestants that train alike, to the last bit."""
        return self.rule.stored

    @property
    def settings(self) -> dict[str, float]:
        return {LR: self.rule.lr, **dict(self.rule.constants)}

    @cached_property
    def constants(self) -> dict[str, float]:
        """Not one that decides how often work is done: tuned for loss, it would ignore time."""
        live, cost = prune(self.rule), partial(work, tensors=_EVERY_ROLE, steps=300)
        usual = cost(live)
        return {
            name: value
            for name, value in live.constants
            if name not in (WEIGHT_DECAY, SCALE) and live.reads(name)
            if not value or cost(live.with_constants(**{name: value / 2})) == usual
        }

    def with_setting(self, setting: Setting, steps: int) -> "ProgramContestant":
        """For a run of `steps`. The rate and the decay are rounded to three digits."""
        # No factor would move a default rate of 0.
        program = self.rule.with_constants(lr=self.rule.lr or 1.0, **setting.constants)
        program = scaled(program, setting.scale)
        program = program.with_constants(lr=rounded(program.lr))
        if setting.decay is None:
            return ProgramContestant(program)
        decaying = with_weight_decay(program)
        # A program's own decay lies inside the factor on its update, and an added one outside.
        factor = dict(program.constants).get(SCALE, 1.0) if decaying is program else 1.0
        decay = setting.decay and rounded(setting.decay / (program.lr * factor * steps))
        return ProgramContestant(decaying.with_constants(**{WEIGHT_DECAY: decay}))


Contestant = ProgramContestant | OutsideContestant


def restored(source: str, name: str = "program") -> Contestant:
    """From its `identity`, or a program's text. No code is imported or run."""
    if is_outside(source):
        return OutsideContestant.restore(source, name)
    return ProgramContestant(restore(source, name))
