"""The manual's links lead somewhere, and the examples that need no training work."""

import re
import shlex
import tomllib

import pytest
from typer.main import get_command

import optevo
from optevo.cli import app
from optevo.configs.loading import PRESETS, load_config
from optevo.search.mutator import MUTATIONS
from tests.support.commands import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(name):
    return (ROOT / name).read_text("utf-8")


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_links_lead_to_files():
    links = [(p, to) for p in PAGES for to in re.findall(r"\]\(([\w./-]+)[)#]", read(p))]
    assert links
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []


def test_commands_use_options_that_exist():
    commands = get_command(app).commands
    lines = [x for page in PAGES for block in blocks(read(page), "sh") for x in block.splitlines()]
    used = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("optevo ")]
    assert used
    for name, *words in used:
        known = {x for each in commands[name].params for x in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known, (name, words)


@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md"])
def test_the_pytorch_examples_learn(page):
    made = {}
    exec(blocks(read(page), "python")[0], made)
    assert optevo.evaluate(["lynx"], made["task"])[0].loss < 0.3


def test_the_readme_builds_lion():
    made = {}
    exec(blocks(read("README.md"), "python")[1], made)
    built_in = optevo.load("lion").with_constants(weight_decay=0)
    assert optevo.fingerprint(made["lion"]) == optevo.fingerprint(built_in)


def test_the_example_configs_load():
    assert load_config(tomllib.loads(blocks(read("docs/clusters.md"), "toml")[0])).workers.gpus
    config = load_config(tomllib.loads(blocks(read("docs/config.md"), "toml")[0]))
    assert (config.search.max_slots, config.budget.minutes) == (1, None)


@pytest.mark.parametrize(("page", "names"), [("config", PRESETS), ("search", MUTATIONS)])
def test_a_table_leaves_nothing_out(page, names):
    assert [name for name in names if f"`{name}`" not in read(f"docs/{page}.md")] == []
