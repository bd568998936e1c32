import csv
import json
import math
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import optevo
from optevo.cli import app
from optevo.errors import InputError
from optevo.report import listing
from optevo.store import database as store
from tests.support import runs


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(listing, "_PAGE", 16)


@pytest.fixture
def run(tmp_path):
    return runs.make_run(tmp_path / "run", runs.made_up_children(50))


def programs(*arguments):
    result = CliRunner().invoke(app, ["programs", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_both_formats_hold_every_program(run, tmp_path):
    programs(run, "--out", tmp_path / "all.csv")
    programs(run, "--out", tmp_path / "new" / "all.JSON")
    records = json.loads((tmp_path / "new" / "all.JSON").read_text())
    assert records == list(run.programs()) == json.loads(programs(run, "--json"))
    assert [
        (r["id"], r["fitness"], r["statements"], optevo.parse(r["source"])) for r in records
    ] == [(c.id, c.fitness, c.live, c.program()) for c in runs.made_up_children(50)]
    assert read_csv(tmp_path / "all.csv") == [
        {key: "" if value is None else str(value) for key, value in each.items()}
        for each in records
    ]
    assert optevo.parse(read_csv(tmp_path / "all.csv")[0]["source"]) == run.program(0)
    assert programs(run) == (tmp_path / "all.csv").read_text()


def test_text_is_no_formula_and_negative_numbers_stay_numbers(tmp_path):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " \r=1"]
    pairs = zip(runs.made_up_children(len(texts)), texts, strict=True)
    run = runs.make_run(tmp_path / "run", [replace(c, mutation=x, fitness=-0.5) for c, x in pairs])
    rows = read_csv(listing.write_programs(run.folder, tmp_path / "all.csv"))
    assert [(row["mutation"], row["fitness"]) for row in rows] == [(f"'{x}", "-0.5") for x in texts]
    assert [each["mutation"] for each in run.programs()] == texts


def test_json_is_strict_and_may_be_empty(tmp_path):
    (child,) = runs.made_up_children(1)
    run = runs.make_run(tmp_path / "one", [replace(child, fitness=-math.inf)])
    assert json.loads(programs(run, "--json"))[0]["fitness"] is None
    assert json.loads(programs(runs.make_run(tmp_path / "none"), "--json")) == []


def test_a_slow_reader_neither_blocks_the_search_nor_chases_it(run):
    records = run.programs()
    next(records)
    with store.writing(run.folder) as writer:
        runs.add_children(writer, list(runs.made_up_children(70))[50:])
    assert [each["id"] for each in records] == list(range(1, 50))


def test_a_file_is_replaced_only_on_request_and_only_when_complete(run, tmp_path):
    out = tmp_path / "all.csv"
    out.write_text("mine")
    with pytest.raises(InputError, match="--force"):
        programs(run, "--out", out)
    with store.writing(run.folder) as writer:
        writer.rows("UPDATE children SET assessment = '{' WHERE id = 40")
        writer.insert("children", [])
    with pytest.raises(InputError, match="damaged"):
        programs(run, "--out", out, "--force")
    assert out.read_text() == "mine"
    assert {path.name for path in tmp_path.iterdir()} == {"run", "all.csv"}
    programs(runs.make_run(tmp_path / "other"), "--out", out, "--force")
    assert out.read_text().startswith("id,parent,")


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("all.txt", [], r"\.csv or \.json"),
        ("all.csv", ["--json"], r"must end in \.json"),
        ("run/run.sqlite/all.csv", [], r"all\.csv: "),
    ],
)
def test_a_bad_name_is_refused(run, tmp_path, name, flags, cause):
    with pytest.raises(InputError, match=cause):
        programs(run, "--out", tmp_path / name, *flags)
