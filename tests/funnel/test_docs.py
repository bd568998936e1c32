"""The commands and the Python in the manual run, on made-up training."""

import re
import shlex
import shutil

import pytest

from optevo.configs.loading import load_config
from tests.support.commands import ROOT, command
from tests.support.made_up import rival
from tests.support.programs import case

NAMES = "funnel", "simplify", "search", "config", "export", "report", "landscape"
PAGES = {name: (ROOT / "docs" / f"{name}.md").read_text("utf-8") for name in NAMES}
PAGES["README"] = (ROOT / "README.md").read_text("utf-8")
TRAINING = "search", "resume", "funnel", "replay", "compare", "sweep", "simplify"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(world, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.opt").write_text(str(rival("mine", 2)))
    (tmp_path / "raw.opt").write_text(str(case("raw-discovery")))
    (tmp_path / "mine.toml").write_text(blocks("config", "toml")[0])
    if page in ("export", "report"):
        shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "runs/first")
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    # Tasks in files need real training, and have tests of their own.
    lines = [line for line in lines if line.startswith("optevo ") and ".py:" not in line]
    lines = [line for line in lines if page != "README" or "runs/mine" not in line]
    assert lines
    for line in lines:
        _, name, *arguments = shlex.split(line.partition(" | ")[0], comments=True)
        arguments += ["--workers", 0] * (name in TRAINING)
        arguments += ["--programs", 6] * (name in ("search", "resume"))
        arguments += ["--set", "finalists.simplify=false"] * (name == "search")
        ended = command(name, *arguments)
        assert ended.code == 0, (line, ended.err)
    for block in blocks(page, "python"):
        if block.startswith("import optevo"):
            exec(block, {})


def test_the_table_of_rungs_is_the_default_config():
    for scale, rung in load_config("default").funnel.ladder():
        tasks = ", ".join(f"`{task}`" for task in rung.tasks)
        numbers = rung.seeds, rung.tuning_seeds, rung.tuning_trials, rung.longest
        assert f"| {scale:,}x | {tasks} | {' | '.join(map(str, numbers))} |" in PAGES["funnel"]
