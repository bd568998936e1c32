"""Chooses a mutation, and tries again until the child is valid."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from random import Random

from optevo.configs.schema import Search
from optevo.dsl.analysis.prune import prune
from optevo.dsl.program import Program
from optevo.dsl.rewrite import single_assignment, tidy
from optevo.errors import InputError, unknown
from optevo.search import blind_mutations as blind
from optevo.search import live_mutations as live
from optevo.search.genome import core_of, decay_of, framed, with_rate
from optevo.search.parts import borrow
from optevo.search.space import Space
from optevo.store.search_records import BORROWED
from optevo.training.setting import rounded

Mutation = Callable[[Program, Random, Space], Program | None]
"""Gives None where it does not apply."""

_ATTEMPTS = 100


def _inside_frame(mutation: Mutation) -> Mutation:
    def mutate(genome: Program, random: Random, space: Space) -> Program | None:
        core = mutation(core_of(genome) if space.framed else genome, random, space)
        core = core and space.written_out(core)
        return framed(core, genome.lr, decay_of(genome)) if core and space.framed else core

    return mutate


def _on_live_code(mutation: Mutation) -> Mutation:
    def mutate(program: Program, random: Random, space: Space) -> Program | None:
        child = mutation(single_assignment(prune(program)), random, space)
        return child and tidy(space.written_out(child))

    return _inside_frame(mutate)


def _rate(genome: Program, random: Random, space: Space) -> Program:
    return with_rate(genome, rounded(genome.lr * 2 ** random.gauss(0, 0.7), 2))


def _decay(genome: Program, random: Random, space: Space) -> Program:
    decay = (decay_of(genome) or 1e-3 / genome.lr) * 2 ** random.gauss(0, 1.5)
    return replace(genome, constants=((genome.constants[0][0], rounded(decay, 2)),))


OF_THE_FRAME: Mapping[str, Mutation] = {"rate": _rate, "decay": _decay}
MUTATIONS: Mapping[str, Mutation] = {
    **{each.__name__: _inside_frame(each) for each in (blind.insert, blind.delete, blind.modify)},
    "random": _inside_frame(blind.random_program),
    **{each.__name__: _on_live_code(each) for each in (*live.ALL, borrow)},
    **OF_THE_FRAME,
}


def mutate(
    parent: Program, random: Random, space: Space, weights: Mapping[str, float]
) -> tuple[str, Program]:
    """The mutation's name and the child, which is the parent again if no mutation applies."""
    names = sorted(weights)
    for name in random.choices(names, [weights[name] for name in names], k=3):
        label, within = name, space
        if name == "borrow" and space.donors:
            donor = random.choice(list(space.donors))
            label, within = (
                f"{BORROWED}{donor}",
                replace(space, donors={donor: space.donors[donor]}),
            )
        for _ in range(_ATTEMPTS // 3):  # The same kind again, so the weights hold for valid ones.
            child = MUTATIONS[name](parent, random, within)
            if child and not space.fault(child):
                return label, child
    return "none", parent


def check_mutations(search: Search) -> None:
    used = [name for name, weight in search.mutations.items() if weight]
    for name in search.mutations:
        if name not in MUTATIONS:
            raise InputError(f"search.mutations: {unknown('mutation', name, MUTATIONS)}")
    if not used:
        raise InputError("search.mutations: give at least one mutation a weight above zero")
    needing = [f"mutation {name!r}" for name in used if name in OF_THE_FRAME]
    needing += ["match_scale"] * search.match_scale
    if needing and not search.tune_start:
        raise InputError(f"search: {needing[0]} needs tune_start = true")
