"""Seeded walks through each mutation, checking what must hold of every child."""

import math
from collections import Counter
from dataclasses import replace
from itertools import islice
from random import Random
from statistics import fmean, stdev

import numpy as np
import pytest

from optevo.configs.loading import load_config
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.analysis.measures import state_size
from optevo.dsl.analysis.prune import prune
from optevo.dsl.analysis.typecheck import slot_shapes
from optevo.dsl.engines.encoder import encode
from optevo.dsl.library import BUILT_IN, built_in
from optevo.dsl.ops import OP_SETS
from optevo.dsl.parsing.parser import parse
from optevo.dsl.rewrite import scaled
from optevo.search import live_mutations
from optevo.search.genome import core_of, decay_of, from_tuned, with_rate
from optevo.search.mutator import MUTATIONS, OF_THE_FRAME, mutate
from tests.support import reference
from tests.support.engines import problem
from tests.support.searches import TENSORS, space_for

PAPER = load_config("paper")
PAPER_ADAMW = parse(PAPER.programs["paper-adamw"])
PAPER_SPACE = space_for(PAPER, [PAPER_ADAMW])
ROOMY = {"max_slots": 9, "max_state": 20, "max_statements": 120, "exclude_ops": []}


def space_of(starts=("adamw", "lamb"), **settings):
    settings = {"warm_start": list(starts), "parts": []} | settings
    overrides = {f"search.{key}": value for key, value in settings.items()}
    genomes = [from_tuned(built_in(name), 0) for name in starts]
    return space_for(load_config("default", overrides), genomes)


def walk(start, space, weights, steps):
    """Pairs of a parent and its child, who is the next parent."""
    random, parent = Random(0), start
    for step in range(steps):
        child = mutate(parent, random, space, weights)[1]
        yield parent, child
        parent = child if step % 25 < 24 else start


def children(name, count):
    random = Random(0)
    return [mutate(PAPER_ADAMW, random, PAPER_SPACE, {name: 1})[1] for _ in range(count)]


def without_one(statements):
    return [statements[:n] + statements[n + 1 :] for n in range(len(statements))]


def ops_of(program):
    return {statement.op for statement in program.statements}


def check(child, space):
    # A resumed run breeds from the text, so it must give back the very same program.
    assert parse(str(child)) == child
    assert len(slot_shapes(child)) <= space.max_slots
    assert len(child.statements) <= space.max_statements
    assert state_size(child, TENSORS) <= space.max_state


@pytest.mark.parametrize("name", MUTATIONS)
def test_children_are_valid_and_keep_the_frame(name):
    space, start = space_of(exclude_ops=[]), from_tuned(built_in("adamw"), 1e-4)
    pairs = list(walk(start, space, {name: 3} | {"wrap": 1, "average": 0.2}, 75))
    for _, child in pairs:
        check(child, space)
        assert not core_of(child).reads("lr")
        assert not core_of(child).reads("weight_decay")
        assert child.lr > 0
    assert len({fingerprint(child) for _, child in pairs}) > 5


@pytest.mark.parametrize("name", [name for name in MUTATIONS if name not in OF_THE_FRAME])
def test_children_are_valid_without_a_frame(name):
    for _, child in walk(PAPER_ADAMW, PAPER_SPACE, {name: 3} | {"modify": 1}, 100):
        check(child, PAPER_SPACE)


@pytest.mark.parametrize("start", BUILT_IN)
@pytest.mark.parametrize("ops", [["paper", "matrix"], list(OP_SETS)])
def test_every_built_in_breeds_children_that_can_be_trained(start, ops):
    space, genome = space_of([start, "soap"], ops=ops, **ROOMY), from_tuned(built_in(start), 0)
    pairs = list(walk(genome, space, dict.fromkeys(MUTATIONS, 1), 25))
    for _, child in pairs:
        check(child, space)
        encode(child, tuple(TENSORS))
    assert sum(parent != child for parent, child in pairs) > 15


def test_every_new_op_and_input_can_be_brought_in():
    start = from_tuned(built_in("soap"), 0)
    space = space_of(
        ["soap"],
        ops=["choice", "algebra", "add", "subtract", "multiply", "divide", "interp"],
        **ROOMY,
    )
    random, weights = Random(0), {"wrap": 30, "anneal": 1, "average_weights": 1}
    found = [prune(mutate(start, random, space, weights)[1]) for _ in range(400)]
    assert set().union(*map(ops_of, found)) >= {*OP_SETS["choice"], *OP_SETS["algebra"]}
    assert any(child.reads("progress") for child in found)
    assert any("eval_weights" in child.slots for child in found)


def test_a_period_stays_a_whole_number():
    space, start = space_of(**ROOMY), from_tuned(built_in("soap"), 0)
    found = [child for _, child in walk(start, space, {"nudge": 1}, 50)]
    periods = {s.operands[1] for child in found for s in child.statements if s.op == "remainder"}
    assert len(periods) > 2
    assert all(period % 1 == 0 for period in periods)


@pytest.mark.parametrize("start", BUILT_IN)
def test_a_genome_is_its_warm_start(start):
    program, (weights, gradients) = built_in(start), problem(0, [1.0] * 4)
    own = {"weight_decay": 0.0} if "weight_decay" in dict(program.constants) else {}
    wanted = reference.trajectory(program.with_constants(**own), weights, gradients)
    actual = reference.trajectory(from_tuned(program, 0), weights, gradients)
    np.testing.assert_allclose(actual, wanted, atol=1e-9)


def test_evaluation_weights_follow_the_rate_and_decay_of_a_genome():
    program, (weights, gradients) = built_in("schedule_free_adamw"), problem(0, [1.0] * 4)
    genome = with_rate(from_tuned(program, program.lr * 0.5), 0.1)
    wanted = scaled(program.with_constants(weight_decay=0.5), 0.1 / program.lr)
    assert wanted.lr == pytest.approx(0.1)
    actual = reference.trajectory(genome, weights, gradients)
    np.testing.assert_allclose(actual, reference.trajectory(wanted, weights, gradients), atol=1e-9)


@pytest.mark.parametrize("ops", [["sign"], ["add", "square", "interp"], ["get_pi"], ["matrix"]])
def test_only_allowed_ops_are_brought_in_and_tight_limits_hold(ops):
    space = space_of(ops=ops, max_slots=1, max_state=1, max_statements=9)
    start = from_tuned(built_in("momentum"), 1e-4)
    allowed = {op.name for op in space.ops} | ops_of(start) | {"identity"}
    for _, child in walk(start, space, dict.fromkeys(MUTATIONS, 1), 100):
        check(child, space)
        assert ops_of(child) <= allowed


def test_a_child_depends_on_its_random_numbers_and_not_on_the_order_of_the_config():
    weights = dict.fromkeys(MUTATIONS, 1)
    start, backwards = from_tuned(built_in("adamw"), 1e-4), dict(reversed(weights.items()))
    assert [*walk(start, space_of(), weights, 40)] == [*walk(start, space_of(), backwards, 40)]


def test_a_value_can_be_read_from_a_later_statement_that_does_not_depend_on_the_reader():
    text = "def train(w, g, v):\n v = interp(g * g, v, 0.9)\n return orthogonalize(g) / v, v"
    space, random = replace(space_of(), framed=False), Random(0)
    found = {fingerprint(mutate(parse(text), random, space, {"rewire": 1})[1]) for _ in range(400)}
    assert fingerprint(parse(text.replace("g * g", "g * orthogonalize(g)"))) in found


def test_a_graft_moves_a_part_with_its_slot_and_feeds_it_from_its_new_place(monkeypatch):
    text = "def train(w, g, v):\n {}\n v = interp(x * x, v, 0.9)\n return {}, v"
    before = parse(text.format("x = g", "tanh(sin(g) / sqrt(v))"))
    after = parse(text.format("x = tanh(sin(g))", "x / sqrt(v)"))
    space, random = replace(space_of(), framed=False), Random(0)
    monkeypatch.setattr(live_mutations, "_decay", lambda _: 0.9)
    found = [mutate(before, random, space, {"graft": 1})[1] for _ in range(200)]
    assert fingerprint(after) in map(fingerprint, found)
    assert all(ops_of(child) <= ops_of(before) for child in found)


@pytest.mark.parametrize(("excluded", "op"), [([], "precondition"), (["precondition"], "solve")])
def test_a_borrowed_part_brings_its_slots_and_reads_the_hosts_gradient(excluded, op):
    host = parse("def train(p, d, left): left = left + d; return tanh(left), left")
    beta = dict(built_in("shampoo").constants)["b2"]
    wanted = parse(f"""
def train(w, g, m, l, r):
    m = m + g
    l = interp(left_gram(g), l, {beta})
    r = interp(right_gram(g), r, {beta})
    return tanh({op}(m, l, r)), m, l, r
""")
    space = replace(space_of(["shampoo"], exclude_ops=excluded, max_state=9), framed=False)
    random = Random(0)
    found = (mutate(host, random, space, {"borrow": 1})[1] for _ in range(3000))
    assert not any(set(excluded) & ops_of(child) for child in islice(found, 100))
    assert fingerprint(wanted) in map(fingerprint, found)


def test_a_whole_built_in_can_be_borrowed_for_all_tensors_or_for_one_role():
    start, random = from_tuned(built_in("adamw"), 0), Random(0)
    space = space_of(["adamw"], parts=["cub"])
    found = [mutate(start, random, space, {"borrow": 1}) for _ in range(300)]
    assert {name for name, _ in found} == {"borrow adamw", "borrow cub"}
    cores = [core_of(child) for name, child in found if name == "borrow cub"]
    assert fingerprint(core_of(from_tuned(built_in("cub"), 0))) in map(fingerprint, cores)
    assert any({"where", "is_embedding", "orthogonalize"} <= ops_of(each) for each in cores)


def test_a_lengthened_average_grows_with_the_run():
    random = Random(0)
    start = from_tuned(parse("def train(w, g, m, lr): m = interp(g, m, 0.9); return m * lr, m"), 0)
    found = (mutate(start, random, space_of(), {"lengthen": 1})[1] for _ in range(9))
    child = next(each for each in found if "sqrt" in ops_of(each))

    def share_of_the_gradient(step):
        gradients = [[np.zeros(1)]] * (step - 1) + [[np.ones(1)]]
        return -reference.trajectory(child, [np.zeros(1)], gradients)[-1][0]

    assert 2.5 < share_of_the_gradient(100) / share_of_the_gradient(900) < 3


def test_a_warm_start_with_barred_ops_still_lends_its_other_parts():
    start, space, random = from_tuned(built_in("sgd"), 0), space_of(["shampoo"]), Random(0)
    found = [ops_of(core_of(mutate(start, random, space, {"borrow": 1})[1])) for _ in range(40)]
    assert {"divide", "rms"} in found
    assert all(ops <= {op.name for op in space.ops} for ops in found)


@pytest.mark.parametrize("name", [each.__name__ for each in live_mutations.ALL])
def test_no_one_mutation_turns_plain_descent_into_an_adaptive_or_orthogonalized_momentum(name):
    start, random, space = (
        from_tuned(built_in("sgd"), 0),
        Random(0),
        space_of(["sgd"], ops=["paper", "matrix"]),
    )
    for _ in range(200):
        child = core_of(mutate(start, random, space, {name: 1})[1])
        assert set(child.slots) <= {"eval_weights"} or ops_of(child) == {"interpolate"}


def test_a_mutation_that_cannot_apply_gives_the_parent():
    empty = parse("def train(w, g): return g")
    assert mutate(empty, Random(0), PAPER_SPACE, {"delete": 1}) == ("none", empty)


def test_insert_adds_one_statement_anywhere_from_all_45_ops():
    places, ops = set(), set()
    for child in children("insert", 1500):
        place = without_one(child.statements).index(PAPER_ADAMW.statements)
        assert replace(child, statements=PAPER_ADAMW.statements) == PAPER_ADAMW
        places.add(place)
        ops.add(child.statements[place].op)
    assert places == set(range(len(PAPER_ADAMW.statements) + 1))
    assert len(ops) == 45


def test_delete_removes_one_statement():
    found = {child.statements for child in children("delete", 100)}
    assert len(found) > 3
    assert found <= set(without_one(PAPER_ADAMW.statements))


def test_modify_changes_one_argument_to_a_variable_or_a_normal_constant_or_scales_it():
    kinds, fresh, powers = Counter(), [], []
    for child in children("modify", 4000):
        pairs = list(zip(PAPER_ADAMW.statements, child.statements, strict=True))
        assert all(a[:2] == b[:2] for a, b in pairs)
        changes = [c for a, b in pairs for c in zip(a[2], b[2], strict=True) if c[0] != c[1]]
        assert len(changes) <= 1
        for old, new in changes:
            kinds[type(old), type(new)] += 1
            if isinstance(old, str) and isinstance(new, float):
                fresh.append(new)
            elif old == 0.001 and isinstance(new, float) and 0 < new < 0.016:
                powers.append(math.log2(new / old))
    assert len(kinds) == 4
    for normal in (fresh, powers):
        assert (fmean(normal), stdev(normal)) == pytest.approx((0, 1), abs=0.3)


def test_the_papers_three_are_drawn_equally_often_among_valid_children():
    random, weights = Random(0), PAPER.search.mutations
    drawn = Counter(mutate(PAPER_ADAMW, random, PAPER_SPACE, weights)[0] for _ in range(900))
    assert drawn == pytest.approx(dict.fromkeys(weights, 300), abs=50)


def test_a_new_rate_shrinks_the_weights_as_much_as_the_old():
    genome = from_tuned(built_in("adamw"), 1e-4)
    changed = with_rate(genome, genome.lr * 8)
    assert decay_of(changed) * changed.lr == pytest.approx(1e-4, rel=0.01)
