"""The funnel from end to end, on made-up training."""

import math
from dataclasses import replace

import pytest

import optevo
from optevo.configs.loading import load_config
from optevo.funnel.own_ladder import on_tasks
from optevo.proxy_tasks.named import TaskSet
from optevo.report import tables
from optevo.report.outcome import funnel_json, verdict_line
from optevo.report.trends import trends
from optevo.store.funnel_records import Entrant
from optevo.training.contestant import ProgramContestant
from optevo.training.trial import Purpose, Trial
from tests.support.commands import command, files
from tests.support.made_up import BEST_RATE, CONFIG, decay_of, loss_of, rate_of, rival

FAST, BRIEF, SLOW = rival("fast", 2), rival("brief", 3, until=300), rival("slow", 0.6)


def funnel(world, folder, sources=(FAST, BRIEF, SLOW), **options):
    return optevo.run_funnel(sources, folder, **{"config": CONFIG} | options, **world.where)


def verdicts(run):
    return {
        p["name"]: [r["verdict"] for r in p["rungs"]] for p in funnel_json(run.funnel)["programs"]
    }


def holds(speedup, true):
    """Whether the interval is narrow, and has the true figure in it."""
    return true / 1.15 < speedup.low <= true <= speedup.high < true * 1.15


def test_only_what_beats_adamw_advances_and_references_always_do(world, tmp_path):
    run = funnel(world, tmp_path)
    assert verdicts(run) == {
        "adamw": ["undecided"] * 3,
        "lion": ["worse"] * 3,
        "fast": ["better"] * 3,
        "brief": ["better", "worse"],
        "slow": ["worse"],
    }
    assert [each.name for each in run.funnel.ranked] == ["fast", "brief", "slow"]
    assert verdict_line(run.funnel).startswith(
        "fast beats tuned AdamW in steps on every rung up to 100x"
    )
    for rung in run.funnel.rungs:
        assert holds(rung.standing("fast").speedup, 2) and holds(rung.standing("lion").speedup, 0.7)
        assert [each.state for each in rung.standings[:2]] == [2, 1]
    assert [*run.funnel.rungs[1].tasks.values()] == [pytest.approx(10, rel=0.1)]


def test_a_much_longer_run_is_tuned_from_the_defaults_with_twice_the_trials(world, tmp_path):
    def short_runs_want_a_short_average(trial):
        b1 = dict(trial.contestant.rule.constants).get("b1", 0.9)
        return loss_of(trial) * (1 + 0.1 * abs(b1 - (0.3 if trial.steps < 2000 else 0.9)))

    world.loss_of = short_runs_want_a_short_average
    rungs = {"funnel.rungs.10.tasks": ["mlp"], "funnel.rungs.10.stretch": 10}
    run = funnel(world, tmp_path, [FAST], up_to=10, overrides=rungs)
    short, long = (rung.standing("lion").scores[0].setting for rung in run.funnel.rungs)
    assert short.constants["b1"] < 0.8 < 0.85 < long.constants["b1"]
    runs = [t for t in world.trials if (t.contestant.name, t.steps) == ("lion", 3000)]
    assert max(dict(t.contestant.rule.constants)["b1"] for t in runs[:4]) == 0.9


def test_the_best_of_a_funnel_comes_with_its_tuned_settings(world, tmp_path):
    funnel(world, tmp_path, up_to=10)
    best = optevo.load(f"{tmp_path}:best")
    assert best in {each.contestant.rule for each in world.trials if each.task == "mlp-10x"}
    assert best.lr == pytest.approx(BEST_RATE, rel=0.2)
    assert dict(best.constants)["speed"] == 2
    assert optevo.load(f"{tmp_path}:lion").lr == pytest.approx(BEST_RATE, rel=0.2)


def test_every_contestant_gets_the_same_trials(world, tmp_path):
    funnel(world, tmp_path, [FAST, rival("faster", 3)])
    tuning = [t for t in world.trials if t.seed in Purpose.TUNING.seeds(0, 100)]

    def tried(name):
        own = [t for t in tuning if t.contestant.name == name]
        return {(t.task, t.seed, t.steps, rate_of(t), decay_of(t)) for t in own}

    assert len(tried("fast")) == pytest.approx(len(tried("faster")), rel=0.1)
    assert {task for task, *_ in tried("fast")} == {t.task for t in tuning}


@pytest.mark.parametrize("asked", [True, False])
def test_everyone_has_their_constants_tuned_and_a_candidate_is_also_shown_without(
    world, tmp_path, asked
):
    def surface(trial):
        constants = trial.contestant.settings
        return loss_of(trial) + abs(constants.get("b1", constants.get("beta", 0.7)) - 0.7)

    world.loss_of = surface
    overrides = {"funnel.tune_betas": asked, "funnel.rungs.1.tuning_trials": 32}
    [rung] = funnel(world, tmp_path, ["signum"], up_to=1, overrides=overrides).funnel.rungs
    found = {s.name: s.scores[0].setting.constants for s in rung.standings}
    assert found["adamw"]["b1"] == pytest.approx(0.7, abs=0.07)
    rivals = [found["lion"].get("b1"), found["signum"].get("beta")]
    assert rivals == ([pytest.approx(0.7, abs=0.07)] * 2 if asked else [None, None])
    plain = rung.standing("signum").rate_only
    assert (plain.scores[0].setting.constants, plain.scores[0].setting.decay) == ({}, None)
    assert plain.speedup.factor < 0.5 and rung.standing("lion").rate_only is None


def test_a_task_on_which_adamw_overfits_does_not_choose_the_best(world, tmp_path):
    def surface(trial):
        if trial.task != "lm":
            return loss_of(trial)
        overfit = max(trial.steps / 300, 1) ** 0.2
        return loss_of(trial) * overfit * (0.7 if trial.contestant.name == "lucky" else 1)

    world.loss_of = surface
    overrides = {"funnel.rungs.1.tasks": ["mlp", "vit", "lm"]}
    sources = [rival("lucky", 2), rival("steady", 3)]
    record = funnel(world, tmp_path, sources, up_to=1, overrides=overrides).funnel
    on_lm = record.rungs[0].standing("lucky").scores[2].speedup
    assert (on_lm.factor, on_lm.bound) == (pytest.approx(1), "~")
    assert record.ranking == ["steady", "lucky"]
    assert "On lm AdamW stops improving" in tables.rung_table(record.rungs[0]).note


def test_verdicts_are_on_paired_seeds_that_tuning_never_saw(world, tmp_path):
    run = funnel(world, tmp_path, seed=7)
    fresh = {seed for rung in run.funnel.rungs for seed in rung.seeds}
    assert {t.seed for t in world.trials} - fresh == set(Purpose.TUNING.seeds(7, 2))
    for rung in run.funnel.rungs:
        for standing in rung.standings:
            [score] = standing.scores
            tuned = Entrant(standing.name, score.source).contestant()
            trials = [Trial(tuned, score.task, seed, score.steps) for seed in rung.seeds]
            assert score.losses == list(map(loss_of, trials))[: len(score.losses)]
            assert tuned in {t.contestant for t in world.trials if t.task == score.task}


def test_adamw_is_tuned_again_at_each_length_that_measures_a_speed_up(world, tmp_path):
    def surface(trial):
        """Longer runs want a lower rate and more decay."""
        longer, rule = trial.steps / 300, trial.contestant.rule
        if longer == 1:
            return loss_of(trial)
        decay = dict(rule.constants)["weight_decay"] / longer ** math.log2(6)
        moved = rule.with_constants(lr=rule.lr * longer, weight_decay=decay)
        return loss_of(replace(trial, contestant=ProgramContestant(moved)))

    world.loss_of = surface
    run = funnel(world, tmp_path, [rival("fast", 3)], up_to=1)
    assert holds(run.funnel.rungs[0].standing("fast").speedup, 3)


@pytest.mark.parametrize(
    ("test", "steps"),
    [("step % 10 < 1", 40), ("is_head(w)", 40), ("step % 100 < 1", 500), ("progress > 0.2", 500)],
)
def test_work_that_changes_over_a_run_is_timed_over_all_of_it(world, tmp_path, test, steps):
    text = f"def train(w, g, step, progress, lr): return where({test}, orthogonalize(g), g) * lr"
    changes = {"funnel.rungs.1.tasks": ["lm-10x"]}
    options = {"config": CONFIG, "overrides": changes, "up_to": 1, **world.where}
    optevo.run_funnel(optevo.parse(text, "mine"), tmp_path, **options)
    turns = {each.probe for each in world.trials if each.timed and each.contestant.name == "mine"}
    assert turns == {steps}


def test_the_estimate_comes_first_and_only_if_there_is_work(world, tmp_path):
    funnel(world, tmp_path, up_to=10)
    [said] = [e for e in world.events[: world.events.index(world.trials[0])] if "expect" in e]
    assert said.startswith("funnel to 10x: expect up to about ")
    world.events.clear()
    funnel(world, tmp_path, up_to=10)
    assert not [each for each in world.events if "expect" in str(each)]


def test_the_test_split_is_read_for_the_final_table_alone(world, tmp_path):
    run = funnel(world, tmp_path)
    read = [each for each in world.trials if each.test]
    assert {each.task for each in read} == {"mlp-100x"}
    assert len(read) == len(set(read)) == 3 * 4
    rows = tables.final_table(run.funnel.rungs[-1]).rows
    assert float(rows[0][2]) == pytest.approx(
        run.funnel.rungs[-1].standings[0].scores[0].loss + 1, abs=1e-4
    )


def test_an_extended_funnel_repeats_nothing_and_ends_like_a_whole_one(world, tmp_path):
    whole = funnel_json(funnel(world, tmp_path / "whole").funnel)
    needed = len(world.trials)
    world.events.clear()
    short = funnel(world, tmp_path / "parts", up_to=1)
    assert funnel_json(short.funnel)["programs"][0]["rungs"][0]["tasks"]["mlp"]["test_loss"]
    extended = optevo.run_funnel(short, up_to=100, **world.where)
    assert funnel_json(extended.funnel) == whole
    assert len(world.trials) == needed
    assert {each.task for each in world.trials if each.test} == {"mlp", "mlp-100x"}
    assert len(optevo.run_funnel(short, up_to=1, **world.where).funnel.rungs) == 3


def test_a_stopped_funnel_resumes_without_repeating_a_run(world, tmp_path):
    whole = funnel(world, tmp_path / "whole", [FAST], up_to=10).funnel
    needed = list(world.trials)
    world.events.clear()
    world.stop_after = 5
    with pytest.raises(KeyboardInterrupt):
        funnel(world, tmp_path / "cut", [FAST], up_to=10)
    assert verdict_line(optevo.Run(tmp_path / "cut").funnel).endswith("No rung has finished yet.")
    world.stop_after = len(needed) - 10
    with pytest.raises(KeyboardInterrupt):
        optevo.resume(tmp_path / "cut", **world.where)
    world.stop_after = math.inf
    assert optevo.resume(tmp_path / "cut", **world.where).funnel.rungs == whole.rungs
    assert (len(world.trials), set(world.trials)) == (len(needed), set(needed))


def test_a_top_rung_may_carry_settings_up_on_one_seed_and_says_so(world, tmp_path):
    top = {"funnel.rungs.10.seeds": 1, "funnel.rungs.10.tuning_seeds": 0}
    record = funnel(world, tmp_path, [FAST], up_to=10, overrides=top).funnel
    assert {t.seed for t in world.trials if t.task == "mlp-10x"} == set(record.rungs[1].seeds)
    low, high = (rung.standing("fast").scores[0].setting for rung in record.rungs)
    assert (high.scale, high.decay) == (pytest.approx(low.scale), low.decay)
    note = tables.rung_table(record.rungs[1]).note
    assert "carried up from the rung below; one seed" in note
    assert "up to 1x, and is undecided at 10x on one seed" in verdict_line(record)


def test_another_funnel_never_loses_a_record(world, tmp_path):
    run = funnel(world, tmp_path / "a", [FAST], up_to=1)
    first, before = run.funnel, files(run.folder)
    with pytest.raises(optevo.InputError, match="already holds another run"):
        funnel(world, run.folder, [SLOW], up_to=1)
    other = optevo.run_funnel([run, SLOW], tmp_path / "b", **world.where)
    assert [*verdicts(other)] == ["adamw", "lion", "fast", "slow"]
    assert (run.funnel, files(run.folder).keys()) == (first, before.keys())

    world.events.clear()
    optevo.run_funnel([run, SLOW], **world.where)
    assert {each.contestant.rule.name for each in world.trials} <= {"slow"}
    second = run.funnel
    optevo.run_funnel(run, seed=1, **world.where)
    assert run.funnels[:2] == [first, second]


def test_changed_data_is_refused_with_the_record_as_it_was(world, tmp_path):
    run = funnel(world, tmp_path, [FAST], up_to=1)
    before, world.data = run.funnel, "other"
    with pytest.raises(optevo.InputError, match="data of task 'mlp' changed"):
        optevo.run_funnel([run, SLOW], **world.where)
    assert run.funnel == before


def test_programs_that_share_a_name_stay_apart_and_a_repeat_runs_once(world, tmp_path):
    run = funnel(
        world, tmp_path, [FAST, FAST, rival("fast", 3), rival("adamw", 4), "lion"], up_to=1
    )
    assert [*verdicts(run)] == ["adamw", "lion", "fast", "fast (2)", "adamw (2)"]


def test_the_verdict_is_honest_about_references_and_wall_time(world, tmp_path):
    pinned = {"funnel.references": ["known", "lion"], "programs.known": str(rival("known", 3.5))}
    world.times = {"fast": 3, "known": 7}

    def record(name, sources):
        return funnel(world, tmp_path / name, sources, up_to=1, overrides=pinned).funnel

    first = record("a", [FAST])
    own = first.rungs[0].standing("fast")
    figures = own.time_speedup, own.lead.speedup, own.time_lead.speedup
    assert [x.factor for x in figures] == pytest.approx([2 / 3, 2 / 3.5, 2 / 3 / 0.7], rel=0.1)
    assert f"{own.speedup} in steps and {own.time_speedup} in wall time" in verdict_line(first)
    assert f"{figures[1]} over known in steps and {figures[2]} over lion in" in verdict_line(first)
    assert "It loses to AdamW in wall time, and to known in steps" in verdict_line(first)
    assert verdict_line(record("b", [SLOW])).startswith(
        "No candidate beat tuned AdamW. The closest"
    )
    assert "loses" not in verdict_line(record("c", [rival("best", 5)]))
    assert verdict_line(record("d", [])).startswith(
        "Only references ran. Against tuned AdamW at 1x"
    )
    assert verdict_line(first).endswith("It is a known rule again: momentum.")


def test_the_funnel_stops_with_its_last_candidate_and_still_has_a_final_table(world, tmp_path):
    run = funnel(world, tmp_path, [BRIEF, SLOW])
    assert [rung.scale for rung in run.funnel.rungs] == [1, 10] and run.funnel.finished
    assert "mlp-100x" not in {each.task for each in world.trials}
    assert run.funnel.rungs[-1].standing("brief").scores[0].mean("test_loss")
    assert len(optevo.run_funnel(run, up_to=100, **world.where).funnels) == 1


def test_more_seeds_go_only_to_a_candidate_whose_verdict_is_open(world, tmp_path):
    overrides = {"funnel.rungs.1.seeds": 8}
    [rung] = funnel(
        world, tmp_path, [FAST, rival("level", 1)], up_to=1, overrides=overrides
    ).funnel.rungs
    seeds = {each.name: len(each.scores[0].results) for each in rung.standings}
    assert seeds == {"adamw": 8, "lion": 4, "fast": 4, "level": 8}
    assert optevo.replay(tmp_path, **world.where).agrees


def test_speed_ups_are_shown_against_length_batch_and_width(world, tmp_path):
    tasks = {"10": ["lm-10x"], "100": ["long-100x", "batch-100x", "wide-100x"]}
    overrides = {f"funnel.rungs.{scale}.tasks": each for scale, each in tasks.items()}
    record = funnel(world, tmp_path, [rival("fading", 3, until=1000)], overrides=overrides).funnel
    found = {t.axis: [s.speedup.factor for s in t.scores["fading"]] for t in trends(record)}
    expected = {"length": [3, 0.5], "batch": [3, 3], "width": [3, 3]}
    assert found == {axis: pytest.approx(each, rel=0.15) for axis, each in expected.items()}


def test_a_program_that_always_diverges_is_worse_and_spoils_no_table(world, tmp_path):
    run = funnel(world, tmp_path, [rival("broken", 0), SLOW], up_to=1)
    row = tables.rung_table(run.funnel.rungs[0]).rows[2]
    assert (row[0], row[1], row[2][:6], row[4]) == ("broken", "diverged", "<0.06x", "worse")
    assert run.funnel.ranked[0].name == "slow"


def test_nothing_is_better_where_adamw_cannot_be_trained(world, tmp_path):
    world.loss_of = lambda trial: math.inf if trial.contestant.rule.name == "adamw" else 1.0
    record = funnel(world, tmp_path, [FAST], up_to=1).funnel
    assert "fast, is undecided at 1x: ~1.00x in steps" in verdict_line(record)


def test_the_command_takes_files_and_built_ins_and_prints_strict_json(world, tmp_path):
    path, broken = tmp_path / "[bold]fast.opt", tmp_path / "broken.opt"
    path.write_text(str(FAST))
    broken.write_text(str(rival("broken", 0)))
    rest = "--up-to", 10, "--workers", 0, "--out", tmp_path / "run"
    options = "--config", "smoke", "--set", "funnel.rungs.1.tuning_seeds=1", *rest
    found = command("funnel", path, broken, "sgd", *options, "--json").json()
    assert [each["scale"] for each in found["rungs"]] == [1, 10]
    assert {each["name"]: each["verdict"] for each in found["programs"]} == {
        "adamw": "undecided",
        "lion": "worse",
        str(path): "better",
        str(broken): "worse",
        "sgd": "undecided",
    }
    text = command("funnel", tmp_path / "run", "--workers", 0).out
    assert all(part in text for part in ("Rung 1x", "Rung 10x", "Final table, rung 10x"))
    assert f"Verdict: {path} beats tuned AdamW" in text
    assert "no rung" in command("funnel", "sgd", "--up-to", 0.5, "--workers", 0).error()


def test_named_tasks_bring_their_own_ladder():
    def ladder(*names):
        config = on_tasks(load_config("default"), names, TaskSet())
        return {scale: (rung.tasks, rung.stretch) for scale, rung in config.funnel.ladder()}

    assert ladder("mlp") == {1: (["mlp"], 1), 10: (["mlp-10x"], 1), 100: (["mlp-100x"], 1)}
    assert ladder("vit", "mlp")[10] == (["vit-10x", "mlp-10x"], 1)
    assert ladder("bow-10x") == {times: (["bow-10x"], times) for times in (1, 10, 100)}
