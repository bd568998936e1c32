"""The shipped funnel record is of the shipped programs, and the manual quotes it."""

import re

import optevo
from optevo.configs.loading import load_config
from tests.support.commands import ROOT

RECORDS = ROOT / "records"
FUNNEL = optevo.Run(RECORDS / "funnel").funnel


def test_it_holds_the_built_in_and_the_other_winners_under_the_shipped_config():
    entered = {each.name: each.contestant().rule for each in FUNNEL.entrants}
    files = {file.name: optevo.load(file) for file in RECORDS.glob("*.opt")}
    assert entered.pop("muon")  # That of 0.4.0.
    assert entered == files | {name: optevo.load(name) for name in ("adamw", "cub")}
    stored, shipped = FUNNEL.config, load_config(RECORDS / "funnel.toml")
    assert (stored.seed, stored.funnel.references) == (shipped.seed, shipped.funnel.references)
    assert not stored.funnel.tune_decay and not shipped.funnel.tune_decay


def test_the_manual_gives_its_figures():
    page = (ROOT / "docs/discovery.md").read_text("utf-8")
    for standing in FUNNEL.rungs[-1].standings[1:]:
        assert f"| {standing.effect} | {standing.speedup} |".replace(" of the loss", "") in page, (
            standing.name
        )


def test_the_manual_prints_the_rules_as_they_ran():
    page = (ROOT / "docs/discovery.md").read_text("utf-8")
    printed = [optevo.parse(text) for text in re.findall(r"python\n(def train.*?)```", page, re.S)]
    for name in ("cub", RECORDS / "crossed.opt"):
        assert optevo.fingerprint(optevo.load(name)) in map(optevo.fingerprint, printed)
