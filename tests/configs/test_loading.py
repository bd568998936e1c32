"""Presets, TOML files and `--set`, with what a mistake in each is told."""

import re
from pathlib import Path

import pytest

from optevo.api.configuring import resolve
from optevo.configs.loading import PRESETS, load_config, parse_overrides, summary
from optevo.configs.schema import Search
from optevo.errors import InputError
from optevo.proxy_tasks.named import TaskSet
from optevo.search.driver import check_search
from tests.support.commands import ROOT, command

TOML = """# Café au lait.
extends = "smoke"
seed = 7

[search]
tasks = ["mlp", "lm"]
length_penalty = 1e-3

[programs]
mine = '''
def train(w, g, lr=0.1):
    return g * lr
'''
"""


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_loads_and_resolves_to_a_config_that_needs_nothing_else(preset):
    config = load_config(preset)
    check_search(config.search)
    resolved = resolve(config, TaskSet())
    assert {"adamw", *config.search.warm_start, *config.funnel.references} <= {*resolved.programs}
    assert load_config(resolved.model_dump()) == resolved == resolve(resolved, TaskSet(), {})
    assert summary(preset).endswith(".")


def test_the_default_preset_spells_out_every_search_key():
    text = (ROOT / "optevo/configs/presets/default.toml").read_text()
    assert all(re.search(rf"^(\[search\.)?{key}\b", text, re.M) for key in Search.model_fields)


def test_the_paper_preset_has_the_papers_settings():
    search = load_config("paper").search
    assert (search.population, search.tournament, search.independent_rounds) == (1000, 2, 5)
    assert search.mutations == {"insert": 1, "delete": 1, "modify": 1}
    assert not (search.selective or search.probe or search.hurdle or search.match_scale)


def test_other_proxies_do_not_inherit_the_guards():
    assert load_config().search.guards
    assert not load_config({"search": {"tasks": ["lm"]}}).search.guards
    assert not load_config("default", {"search.tasks": ["lm"]}).search.guards
    both = {"search.guard_tasks": ["mlp"], "search.tasks": ["lm"]}
    assert load_config("default", both).search.guards == ["mlp"]


def test_a_file_past_the_limit_is_refused(tmp_path):
    (file := tmp_path / "long.toml").write_text("#" * 200_001)
    with pytest.raises(InputError, match="limit of 200,000 characters"):
        load_config(file)


def test_tables_merge_but_a_budget_and_the_mutations_are_replaced_whole():
    search = {"population": 5, "mutations": {"wrap": 1}}
    config, base = load_config({"budget": {"programs": 9}, "search": search}), load_config()
    assert config.search == base.search.model_copy(update=search)
    assert (config.budget.minutes, config.budget.programs) == (None, 9)


@pytest.mark.parametrize(
    "saved",
    [
        TOML,
        TOML.replace("\n", "\r\n"),
        TOML.replace("\n", "\r"),
        f"\ufeff{TOML}",
        TOML.rstrip(),
        TOML.replace(" = ", "\t=\t"),
        TOML.replace('"', "'").replace("'lm']", "'lm',\n]"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, tmp_path):
    path = tmp_path / "my configs (é)" / "a b.toml"
    path.parent.mkdir()
    path.write_bytes(saved.encode())
    config = load_config(path)
    assert (config.seed, config.search.tasks) == (7, ["mlp", "lm"])
    assert config.programs == {"mine": "def train(w, g, lr=0.1):\n    return g * lr\n"}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("k=3", 3),
        (" k = 1e-3 ", 0.001),
        ("k=false", False),
        ("k=lion", "lion"),
        ("k=a=b", "a=b"),
        ('k=["a b", "c"]', ["a b", "c"]),
        ("k=[mlp, lm-10x]", ["mlp", "lm-10x"]),
        ("k={wrap = 1}", {"wrap": 1}),
    ],
)
def test_a_value_for_set_is_toml_that_needs_no_quotes(text, value):
    assert parse_overrides([text]) == {"k": value}


def test_overrides_reach_any_depth_and_leave_the_rest():
    config = load_config("smoke", {"funnel.rungs.10.seeds": 9, "search.mutations.wrap": 0})
    base = load_config("smoke")
    assert config.funnel.rungs["10"] == base.funnel.rungs["10"].model_copy(update={"seeds": 9})
    assert config.search.mutations == base.search.mutations | {"wrap": 0}


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    """The message for a search's arguments, which must leave no run behind."""
    monkeypatch.chdir(tmp_path)

    def refusal(*arguments):
        message = command("search", *arguments, "--workers", 0).error()
        assert not list(tmp_path.glob("runs/*"))
        return message

    return refusal


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[search]\npopulaton = 3",
            "unknown key 'populaton' in [search]; did you mean 'population'",
        ),
        ("population = 3", "unknown key 'population'; it belongs in [search]"),
        ("[search]\nseed = 3", "unknown key 'seed' in [search]; it belongs above the first table"),
        ("[serch]", "did you mean 'search'"),
        ("[funnel.rungs.10]\nsedes = 3", "in [funnel.rungs.10]; did you mean 'seeds'"),
        ("[funnel.rungs.big]\nsedes = 3", "did you mean 'seeds'"),
        ("[funnel.rungs.big]\ntasks = []", "funnel.rungs: the key 'big' should be a scale"),
        ("[funnel.rungs.7]\nseeds = 2", "funnel.rungs.7.tasks: is missing"),
        ("[[sweeps]]\nknid = 1", "did you mean 'kind'"),
        (
            "[search]\npopulation = 0",
            "search.population: should be greater than or equal to 1, not 0",
        ),
        ("[search]\npopulation = '3'", "search.population: should be a valid integer, not '3'"),
        ("[search]\nprobe = 1", "search.probe: should be true or false, not 1"),
        (
            "[search]\nhurdle = true",
            "search.hurdle: should be a number above 0, or false, not True",
        ),
        ("[search]\ntasks = 'mlp'", "search.tasks: should be a list"),
        ("[search]\ntasks = []", "search.tasks: should not be empty"),
        ("[programs]\nmy-rule = 3", "programs.my-rule: should be a valid string"),
        ("search = 3", "search: should be a table"),
        ("[budget]\nminutes = nan", "budget.minutes: should be a finite number"),
        ("[budget]", "give minutes, programs or both"),
        ("extends = 'smok'", "did you mean 'smoke'"),
        ("extends = ['smoke']", "extends: unknown preset"),
        ("seed = 1\nseed = 2\n", "line 2"),
        ("seed = " + "[" * 5000, "nested too deeply"),
        ("seed = " + "9" * 5000, "not valid TOML"),
        ("#" * 300_000, "longer than the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_in_a_file_names_the_file_and_the_key(text, message, refusal):
    Path("my config.toml").write_text(text)
    said = refusal("my config.toml")
    assert said.startswith("error: my config.toml: ")
    assert message in said


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("seed", "expected KEY=VALUE"),
        ("seed.x=1", "is not a table"),
        ("search.=1", "unknown key ''"),
        ("search.tasks=[mpl]", "unknown task 'mpl'"),
        ("search.tasks=[mine.py]", "as in mine.py:task"),
        ("funnel.rungs.100.tasks=[lm-100]", "did you mean 'lm-100x'"),
        ("search.ops=[papr]", "did you mean 'paper'"),
        ("search.exclude_ops=[paper, matrix, choice, algebra]", "leaves none"),
        ("search.mutations.warp=1", "did you mean 'wrap'"),
        ("search.mutations={wrap = 0}", "at least one mutation"),
        ("search.tune_start=false", "needs tune_start = true"),
        ("search.warm_start=[lino]", "did you mean 'lion'"),
        ("funnel.references=[gone.opt]", "gone.opt: No such file"),
        ("funnel.up_to=0.5", "no rung"),
        ("programs.mine=def", "mine"),
        ('programs.adamw="def train(w, g): return g"', "the baseline cannot be replaced"),
        ("workers.cpus=2", "there are no workers"),
    ],
)
def test_a_mistake_in_set_is_named(assignment, message, refusal):
    assert message in refusal("--set", assignment)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["smok"], "did you mean 'smoke'"),
        (["gone.toml"], "No such file"),
        (["."], "Is a directory"),
        (["x" * 300], "unknown preset"),
        (["~nobody-at-all/a.toml"], "No such file"),
        (["--minutes", "0"], "budget.minutes: should be greater than 0"),
        (["--minutes", "inf"], "finite"),
        (["--programs", "-1"], "budget.programs"),
        (["--seed", "-1"], "seed: should be"),
        (["--out", "x" * 300], "too long"),
        (["--out", f"{__file__}/run"], "Not a directory"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_in_an_argument_is_named(arguments, message, refusal):
    assert message in refusal(*arguments)


def test_other_encodings_and_types_are_refused(tmp_path):
    (tmp_path / "a.toml").write_text(TOML, "utf-16")
    with pytest.raises(InputError, match="save it as UTF-8"):
        load_config(tmp_path / "a.toml")
    with pytest.raises(InputError, match="expected a name or a path, not None"):
        load_config(None)
