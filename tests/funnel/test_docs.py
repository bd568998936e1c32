"""The commands and the Python on the funnel's pages run, on made-up training."""

import re
import shlex

import pytest

from optevo.configs.loading import load_config
from tests.funnel.made_up import rival
from tests.support.commands import ROOT, command
from tests.support.programs import case

PAGES = {name: (ROOT / "docs" / f"{name}.md").read_text("utf-8") for name in ("funnel", "simplify")}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(world, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.opt").write_text(str(rival("mine", 2)))
    (tmp_path / "raw.opt").write_text(str(case("raw-discovery")))
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    assert lines
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        trains = arguments[0] not in ("show", "export") and "--exact" not in arguments
        ended = command(*arguments, *["--workers", 0] * trains)
        assert (program, ended.code) == ("optevo", 0), ended.err
    for block in blocks(page, "python"):
        if not block.startswith("def "):
            exec(block, {})


def test_the_table_of_rungs_is_the_default_config():
    for scale, rung in load_config("default").funnel.ladder():
        tasks = ", ".join(f"`{task}`" for task in rung.tasks)
        row = f"| {scale:,}x | {tasks} | {rung.seeds} | {rung.tuning_seeds} | {rung.longest} |"
        assert row in PAGES["funnel"]
