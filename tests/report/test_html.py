import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser
from statistics import fmean

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from optevo.api.run import Run
from optevo.dsl.library import built_in
from optevo.errors import InputError
from optevo.report import snapshot
from optevo.report.html import drawing, funnel_charts, search_charts
from optevo.report.outcome import verdict_line
from optevo.report.snapshot import Snapshot
from optevo.store import database as store
from optevo.store.tables import RunRecord
from tests.support import runs
from tests.support.programs import random_programs, rule


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.ids, self.links, self.sections, self.text = Counter(), [], [], [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        named = dict(attributes)
        self.tags[tag] += 1
        self.ids += [named["id"]] if "id" in named else []
        self.links += [named[key] for key in ("href", "xlink:href", "src") if key in named]
        self.sections += [named["id"]] if tag == "section" else []

    def handle_data(self, data):
        self.text += data


def drawn(chart, *arguments):
    axes = Figure().add_subplot()
    chart.__wrapped__(axes, *arguments)
    return axes


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    run = runs.full_run(tmp_path_factory.mktemp("runs") / "full", rival=runs.HOSTILE, scales=[1])
    return run, Page(run.report())


def test_it_opens_with_the_verdict_and_the_winner(full):
    run, page = full
    assert page.text.index(verdict_line(run.funnel)) < page.text.index("def train(")
    assert "nfinished" not in page.text
    order = "winner search funnel front programs lineage simplifications comparisons sweeps"
    assert page.sections == order.split()


def test_it_links_to_nothing_but_itself(full):
    _, page = full
    assert {link.removeprefix("#") for link in page.links} - {*page.ids} == {"data:,"}


def test_names_stay_text(full):
    _, page = full
    assert runs.HOSTILE in page.text
    assert (page.tags["script"], page.tags["img"]) == (1, 0)


def test_the_summary_of_a_search_agrees_with_its_children(full):
    children = list(runs.made_up_children(400))
    seen = Snapshot.of(full[0].folder)
    assert [s.start for s in seen.search.spans] + [400] == [0] + [s.end for s in seen.search.spans]
    for span in seen.search.spans:
        within = children[span.start : span.end]
        counts = Counter(each.outcome for each in within)
        assert span.shares == pytest.approx({k: counts[k] / len(within) for k in span.shares})
        assert span.live == pytest.approx(fmean(each.live for each in within))
    live, written = sum(c.live for c in children), sum(c.statements for c in children)
    assert seen.redundant == pytest.approx(1 - live / written)
    assert [d.fitness for d in seen.search.records] == [c.fitness for c in children if c.champion]
    assert seen.search.line[-1] == max(children, key=lambda c: c.fitness or 0)


def test_a_long_run_is_sampled_and_keeps_its_best(full, monkeypatch):
    monkeypatch.setattr(snapshot, "_POINTS", 5)
    seen = Snapshot.of(full[0].folder)
    assert 1 < len(seen.search.dots) <= 5
    assert seen.search.records[-1].fitness == seen.totals.best_fitness


def test_the_fitness_chart_has_every_finite_baseline(full):
    seen = Snapshot.of(full[0].folder)
    references = {"lion": -0.3, "muon": 2.0, "sgd": -float("inf")}
    axes = drawn(search_charts.fitness, seen.search, seen.totals, references)
    assert [text.get_text() for text in axes.texts] == ["lion", "adamw", "muon"]
    assert [line.get_ydata()[0] for line in axes.lines[2:]] == [-0.3, 0, 2.0]
    assert axes.get_ylim()[0] < -0.3 and axes.get_ylim()[1] > 2


def test_the_funnel_chart_has_the_intervals_and_divergence_does_not_flatten_it():
    funnel = runs.funnel({"mine": 0.05, "wild": None})
    axes = drawn(funnel_charts.speedups, funnel, drawing.pens(["mine", "wild"]))
    found = funnel.rungs[0].standing("mine").speedup
    assert [found.low, found.high] in [list(line.get_ydata()) for line in axes.lines]
    assert found.high < axes.get_ylim()[1] < 2
    assert np.isnan(axes.lines[2].get_ydata()).all()  # The one that diverged.


def test_a_learning_curve_is_the_mean_over_seeds():
    rung = runs.rung({"wild": None})
    (line,) = drawn(funnel_charts.curves, rung, "mlp", drawing.pens(["adamw", "wild"])).lines
    assert line.get_xydata()[-1] == pytest.approx([100, rung.standings[0].scores[0].loss])


def _diverged(count):
    children = runs.made_up_children(count)
    return [replace(c, outcome="diverged", fitness=None, champion=False) for c in children]


def _diverged_sweeps():
    return [
        replace(each, points=[replace(p, losses=[float("inf")] * 2) for p in each.points])
        for each in runs.sweeps(["sgd"])
    ]


KINDS = {
    "empty": (dict, "No program has a result yet", ""),
    "one child": (
        lambda: {"proposals": runs.made_up_children(1)},
        "Not validated yet",
        "winner search front programs lineage",
    ),
    "all diverged": (lambda: {"proposals": _diverged(30)}, "No program has a result", "search"),
    "no rung yet": (lambda: {"records": [runs.funnel({"mine": 0.1}, [])]}, "planned up to 10x", ""),
    "nothing won": (
        lambda: {"records": [runs.funnel({"mine": None}, seeds=1)]},
        "mine, is worse at 1x",
        "winner funnel",
    ),
    "AdamW alone": (lambda: {"records": [runs.funnel({})]}, "Only AdamW", "funnel"),
    "comparison": (
        lambda: {"records": [runs.comparison({"lion": 0.1})]},
        "lion is recommended for mlp",
        "comparisons",
    ),
    "diverged sweeps": (lambda: {"records": _diverged_sweeps()}, "no verdict", "sweeps"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_run_has_a_report(kind, tmp_path):
    documents, verdict, sections = KINDS[kind]
    page = Page(runs.make_run(tmp_path, **documents()).report())
    assert verdict in page.text
    assert page.sections == sections.split()
    assert not re.search(r"\b(nan|inf|None)\b", page.text)


def test_a_live_run_is_reported_as_it_stands(tmp_path):
    with store.creating(tmp_path, RunRecord(runs.CONFIG)) as writer:
        assert Page(Run(tmp_path).report()).sections == []
        runs.add_children(writer, _diverged(7))
        assert "programs proposed7" in Page(Run(tmp_path).report()).text


def test_only_the_runs_own_report_is_replaced_unasked(tmp_path):
    run = runs.make_run(tmp_path / "run")
    own, other = run.folder / "report.html", tmp_path / "report.html"
    other.write_text("mine")
    own.symlink_to(other)
    assert run.report() == run.report(own) == own
    with pytest.raises(InputError, match="--force"):
        run.report(other)
    assert other.read_text() == "mine"
    assert run.report(other, force=True).read_bytes() == own.read_bytes()
    with pytest.raises(InputError, match=r"must end in \.html"):
        run.report(run.folder / store.FILENAME, force=True)
    assert {path.name for path in run.folder.iterdir()} == {".lock", store.FILENAME, own.name}


def test_a_folder_that_is_no_run_is_left_alone(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        Run(tmp_path / "absent").report()
    assert not list(tmp_path.iterdir())


def test_any_program_is_typeset():
    named = rule("größe_1 = g / lr; größe_1 ** 名", "lr=0.1, *, 名=2.0")
    for program in [named, built_in("shampoo"), *random_programs(4, seed=1)]:
        assert "<use" in drawing.formula(program)


def test_a_formula_too_deep_to_typeset_is_written_as_text(tmp_path):
    (child,) = runs.made_up_children(1)
    deep = rule("square(" * 30 + "g" + ")" * 30)
    page = Page(runs.make_run(tmp_path, [replace(child, source=str(deep))]).report())
    assert "w_t = w_{t-1} - " in page.text


def test_a_users_matplotlib_settings_change_nothing():
    record = runs.comparison({"lion": 0.1})
    plain = funnel_charts.ranking(record)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert funnel_charts.ranking(record) == plain
        assert matplotlib.rcParams["font.size"] == 30


def test_the_command_loads_no_heavy_library(tmp_path):
    run = runs.make_run(tmp_path, runs.made_up_children(3), [runs.funnel({"found-0": 0.1})])
    command = [sys.executable, "-X", "importtime", "-m", "optevo", "report", str(run)]
    told = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in told.splitlines()}
    assert loaded & {"jax", "ray", "sympy", "matplotlib"} == {"matplotlib"}
    assert f"wrote {tmp_path / 'report.html'}" in loaded
