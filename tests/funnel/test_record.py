"""The shipped funnel record is of the shipped programs, and the manual quotes it."""

import re

import optevo
from optevo.configs.loading import load_config
from tests.support.commands import ROOT

FUNNEL = optevo.Run(ROOT / "records/funnel").funnel
NAMES = "muon", "soap", "kl_shampoo", "pride", "lynx"
PAGE = (ROOT / "docs/discovery.md").read_text("utf-8")


def test_it_holds_the_built_ins_under_the_shipped_config():
    entered = {each.name: each.contestant().rule for each in FUNNEL.entrants}
    assert entered == {n: optevo.load(n) for n in ("adamw", *NAMES)}
    shipped = load_config(ROOT / "records/funnel.toml")
    assert (FUNNEL.config.seed, FUNNEL.config.funnel) == (shipped.seed, shipped.funnel)


def on_task(score):
    return f"{score.speedup.bound}{score.speedup.factor:.2f} / {score.time_speedup.factor:.2f}"


def test_the_manual_gives_its_figures():
    for name in NAMES:
        own = [standing for _, standing in FUNNEL.standings(name)]
        for cells in (
            [str(each.speedup) for each in own],
            [str(each.time_speedup) for each in own],
            *([*map(on_task, each.scores)] for each in own[1:]),
        ):
            assert f"| `{name}` | {' | '.join(cells)} |" in PAGE


def test_the_manual_prints_the_rules_as_they_ran():
    printed = [optevo.parse(text) for text in re.findall(r"python\n(def train.*?)```", PAGE, re.S)]
    assert printed == [optevo.load(name) for name in ("pride", "lynx", "cub")]
