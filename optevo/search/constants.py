"""Tunes all the numbers of a program at once, apart from its structure.

A mutation tries one number at a time, and what it shows is lost with the child. The tuner pools
its runs.
"""

from collections.abc import Mapping

from optevo.dsl.program import Program
from optevo.search.assessment import Assessor
from optevo.search.fitness import gain_of
from optevo.search.genome import free_numbers, renumbered
from optevo.training.axes import Axes
from optevo.training.procedure import Procedure
from optevo.training.setting import Setting
from optevo.training.tuning import search_axes


def tuned_numbers(
    assessor: Assessor, program: Program, rates: Mapping[str, float]
) -> Procedure[list[tuple[float, float]]]:
    """Each number that should change, with its new value. The proxies' terms take turns."""
    terms = [term for term in assessor.terms if term.task in assessor.search.tasks]
    numbers = {repr(each): each for each in free_numbers(program)}

    def changes(setting: Setting) -> dict[float, float]:
        return {
            numbers[name]: new for name, new in setting.constants.items() if new != numbers[name]
        }

    def shortfall(setting: Setting, turn: int) -> Procedure[float]:
        term, variant = terms[turn], renumbered(program, changes(setting))
        [result] = yield [assessor.trial(term, variant, rates.get(term.task, 1) * setting.scale)]
        # Less what the program itself gains there, since tasks differ far more than settings do.
        return usual[turn] - gain_of(term, result.loss) + assessor.objective.for_time(variant)

    own = yield [assessor.trial(term, program, rates.get(term.task, 1)) for term in terms]
    usual = [gain_of(term, result.loss) for term, result in zip(terms, own, strict=True)]
    axes, trials = Axes(Setting(decay=None), numbers), assessor.search.tune_numbers
    found = yield from search_axes(axes, shortfall, range(len(terms)), trials, terms[0].seed)
    return list(changes(found).items())
