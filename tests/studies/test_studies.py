"""Comparisons and sweeps, on made-up training."""

import math

import jax.numpy as jnp
import numpy as np
import pytest

import optevo
from optevo.dsl.library import BUILT_IN
from optevo.report.outcome import recommendation_line
from optevo.report.tables import sweep_tables
from optevo.store.study_records import Comparison, SweepRecord
from optevo.studies.comparison import memory_limit
from tests.support.commands import command
from tests.support.made_up import BEST_RATE, EXAMPLES, loss_of, rate_of, rival


def test_by_default_every_built_in_is_ranked(world):
    found = command("compare", "--workers", 0, "--seeds", 2, "--json").json()
    assert sorted(each["name"] for each in found["programs"]) == sorted(BUILT_IN)
    losses = [each["loss"] for each in found["programs"]]
    assert losses == sorted(losses)
    lion = next(each for each in found["programs"] if each["name"] == "lion")
    assert (lion["state"], lion["state_bytes"], lion["verdict"]) == (1, 4000, "worse")
    assert (lion["step_seconds"], lion["constants"]) == (pytest.approx(1e-3), 3)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(None, "fast"), ("1x", "fast"), ("4kB", "fast"), ("3.9kB", "sgd"), ("0x", "sgd")],
)
def test_the_recommendation_keeps_to_the_memory_limit(world, limit, expected):
    found = optevo.compare(["sgd", "lion", rival("fast", 2)], max_memory=limit, **world.where)
    assert (found.ranking[0], found.ranking[-1], found.recommended) == ("fast", "lion", expected)


def test_a_recommendation_that_is_behind_adamw_says_how_far(world):
    found = optevo.compare(["lion", "adamw"], max_memory="1x", **world.where)
    line, factor = recommendation_line(found), found.rung.standing("lion").speedup.factor
    assert factor == pytest.approx(0.7, rel=0.1)
    assert f"it is behind, and needs {1 / factor:.2f} times the steps" in line


def test_no_offset_or_scale_of_the_loss_changes_ranks_verdicts_or_advice(world):
    def outcome():
        found = optevo.compare(["sgd", "lion", rival("fast", 1.5)], **world.where)
        return found.recommended, [
            (s.name, s.effect.verdict, str(s.speedup)) for s in found.standings
        ]

    plain, world.loss_of = outcome(), lambda trial: 1e-3 * loss_of(trial) + 1000
    assert outcome() == plain


def test_of_equals_the_one_with_less_state_is_recommended(world):
    assert optevo.compare(["adamw", rival("same", 1)], **world.where).recommended == "same"


def test_only_what_was_entered_fits_and_trains_is_recommended(world):
    assert optevo.compare(["lion"], **world.where).recommended == "lion"
    found = optevo.compare([rival("broken", 0), "adam"], max_memory="1x", **world.where)
    assert recommendation_line(found).startswith("No recommendation")


@pytest.mark.parametrize("text", ["", "1", "-1x", "nanx", "infx", "lots", "-5MB", "xb"])
def test_a_wrong_memory_limit_is_refused(text):
    with pytest.raises(optevo.InputError, match="memory limit"):
        memory_limit(text)


@pytest.mark.parametrize("kind", ["built-in", "file", "object", "ignores lr"])
def test_the_recommendation_can_be_pasted_and_is_what_was_trained(world, tmp_path, kind):
    path = tmp_path / "it's.opt"
    odd = "def train(w, g):\n    return sign(g) * 0.5"
    path.write_text(odd if kind == "ignores lr" else str(rival("fast", 2, until=1e3)))
    program = {"built-in": "lion", "object": optevo.parse(path.read_text())}.get(kind, path)
    found = optevo.compare([program], seeds=2, **world.where)
    line = recommendation_line(found)
    assert ("optevo.parse(" in line) == (kind in ("object", "ignores lr"))
    pasted = eval(line[line.index("optevo.optimizer(") :])
    trained = optevo.optimizer(
        optevo.parse(found.rung.standing(found.recommended).scores[0].source)
    )
    w, g = jnp.array([1.0, -2.0]), jnp.array([0.3, 0.1])
    np.testing.assert_allclose(*(tx.update(g, tx.init(w), w)[0] for tx in (pasted, trained)), 1e-6)


def test_no_programs_are_refused(world):
    for study in (optevo.compare, lambda none, **where: optevo.sweep("batch", none, **where)):
        with pytest.raises(optevo.InputError, match="at least one program"):
            study([], **world.where)


def test_studies_add_to_a_folder_and_are_not_run_twice(world, tmp_path):
    for _ in range(2):
        world.events.clear()
        compared = optevo.compare(["lion"], out=tmp_path, **world.where)
        swept = optevo.sweep("batch", "sgd", batch_sizes=[8], out=tmp_path, **world.where)
    assert not world.trials
    assert optevo.Run(tmp_path).records(Comparison) == [compared]
    assert optevo.Run(tmp_path).records(SweepRecord) == [swept]
    assert optevo.replay(tmp_path, **world.where).agrees


def test_the_batch_sweep_runs_from_1_to_the_full_batch_and_tunes_at_each_size(world):
    world.loss_of = lambda t: 1 + math.log(rate_of(t) / (1e-3 * t.batch_size**0.5)) ** 2
    found = optevo.sweep("batch", ["sgd", "lion"], **world.where)
    assert [p.batch_size for p in found.points] == [1, 4, 16, 64, EXAMPLES] * 2
    assert {p.steps for p in found.points} == {300}
    for point in found.points:
        assert point.lr == pytest.approx(1e-3 * point.batch_size**0.5, rel=0.2)
    [table] = sweep_tables(found)
    assert (table.header, len(table.rows)) == (("batch", "steps", "sgd", "lion"), 5)


def test_the_batch_sweep_can_hold_the_examples_seen(world):
    sizes = "--batch-size", 32, "--batch-size", 8
    found = command("sweep", "batch", "sgd", *sizes, "--examples", 640, "--workers", 0, "--json")
    assert [(p["batch_size"], p["steps"]) for p in found.json()["points"]] == [(8, 80), (32, 20)]
    too_large = command("sweep", "batch", "sgd", "--batch-size", EXAMPLES + 1, "--workers", 0)
    assert "no batch is larger" in too_large.error()


def test_the_sensitivity_map_has_one_span_for_all_around_each_best(world):
    odd = optevo.parse("def train(w, g):\n    return sign(g)", "odd")
    found = optevo.sweep("sensitivity", ["adamw", odd], **world.where)
    for name in ("adamw", "odd"):
        grid = {p.cell: p for p in found.points if p.program == name}
        best = min(grid.values(), key=lambda point: sum(point.losses))
        assert (len(grid), best.cell) == (42, (3, 3))
        assert best.lr == pytest.approx(BEST_RATE, rel=0.05)
        for (row, column), point in grid.items():
            assert point.lr == pytest.approx(best.lr * 2 ** (row - 3), rel=0.01)
            decay = best.weight_decay * 4 ** (column - 3) * bool(column)
            assert point.weight_decay == pytest.approx(decay, rel=0.02)
    assert [len(table.rows) for table in sweep_tables(found)] == [7, 7]


def test_a_map_that_diverges_everywhere_has_no_good_settings(world):
    world.loss_of = lambda trial: loss_of(trial) * math.inf
    [table] = sweep_tables(optevo.sweep("sensitivity", "sgd", **world.where))
    assert table.note.startswith("0 of 42")
