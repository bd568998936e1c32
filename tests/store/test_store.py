"""The store through bad days: a second writer, a kill, a full disk, damage and a later format."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from optevo.dsl.parsing.parser import restore
from optevo.errors import InputError
from optevo.store import children, trials
from optevo.store import database as store
from optevo.store.search_records import Assessment, Child
from optevo.training.contestant import ProgramContestant
from optevo.training.result import Result
from optevo.training.trial import Trial
from optevo.workers.environment import environment
from optevo.workers.jax_settings import prefer_defaults
from tests.support.commands import files

SOURCE = "def train(w, g): return g"


def add(opened, count, **fields):
    totals = children.totals(opened)
    for number in range(totals.proposed, totals.proposed + count):
        given = {"fingerprint": f"f{number}", "fitness": 0.0, "live": 1, "state": 0.0} | fields
        child = Child(
            **{"id": number, "parent": number - 1 if number else None, "mutation": "wrap"},
            **{"outcome": "ok", "same_as": None, "key": f"k{number}", "statements": 1},
            **{
                "champion": False,
                "elapsed": 0.0,
            },
            **{"source": SOURCE, "assessment": Assessment("ok", 1.0)} | given,
        )
        totals.count(child)
        children.append(opened, [child], totals)


def count(folder):
    with store.reading(folder) as opened:
        assert len(list(children.select(opened))) == children.totals(opened).proposed
        return children.totals(opened).proposed


def alter(folder, statement):
    with closing(sqlite3.connect(folder / store.FILENAME)) as connection, connection:
        connection.execute(statement)


@pytest.fixture
def run(tmp_path):
    folder = tmp_path / "a run? 100% #é"
    with store.creating(folder) as opened:
        add(opened, 200)
    return folder


def test_a_run_at_rest_is_one_file_that_reading_leaves_alone(run):
    before = files(run)
    assert (count(run), list(before)) == (200, [store.FILENAME])
    assert files(run) == before


def test_a_reader_sees_one_moment_and_does_not_block_the_writer(run):
    with store.writing(run) as writer, store.reading(run) as reader:
        assert children.totals(reader).proposed == 200
        add(writer, 5)
        assert (len(list(children.select(reader))), count(run)) == (200, 205)


def test_a_writer_can_finish_and_another_start_while_someone_reads(run):
    reading = store.reading(run)
    with store.writing(run) as writer:
        add(writer, 1)
        children.totals(reading.__enter__())
    with store.writing(run) as writer:
        add(writer, 1)
    reading.__exit__(None, None, None)
    assert count(run) == 202


def test_a_second_writer_is_refused(run):
    with store.writing(run) as first:
        with pytest.raises(InputError, match="another optevo command"), store.writing(run):
            pass
        add(first, 1)
    assert count(run) == 201


def test_nothing_is_overwritten(run, tmp_path):
    before = files(run)
    for folder, message in [(run, "already holds a run"), (tmp_path, "not an empty folder")]:
        with pytest.raises(InputError, match=message), store.creating(folder):
            pass
    with pytest.raises(InputError, match="not a run folder"), store.writing(tmp_path):
        pass
    assert (files(run), list(tmp_path.iterdir())) == (before, [run])


@pytest.mark.parametrize(
    ("error", "results", "kept"),
    [(InputError, 0, False), (InputError, 1, True), (KeyboardInterrupt, 0, True)],
)
def test_a_new_run_is_removed_only_if_bad_input_ends_it_empty(error, results, kept, tmp_path):
    for folder in (tmp_path / "new", tmp_path / "theirs"):
        (tmp_path / "theirs").mkdir(exist_ok=True)
        with pytest.raises(error), store.creating(folder) as opened:
            add(opened, results)
            raise error
        assert store.is_run(folder) == kept
    assert ((tmp_path / "new").exists(), (tmp_path / "theirs").exists()) == (kept, True)


def test_a_draft_that_a_kill_left_does_not_block_the_folder(tmp_path):
    (tmp_path / ".draft").write_bytes(b"half")
    with store.creating(tmp_path) as opened:
        add(opened, 1)
    assert count(tmp_path) == 1


KILLED_WRITERS = """
import os, random, sys, time
from pathlib import Path
from optevo.store import children, database as store
from optevo.store.search_records import Totals
folder, last = Path(sys.argv[1]), 0
random.seed(0)
for _ in range(40):
    if not (writer := os.fork()):
        while True:
            with store.writing(folder) as opened:
                n = children.totals(opened).best or 0
                opened.insert("sweeps", [(1, str(n + 1))], Totals({"ok": 200}, best=n + 1))
    time.sleep(random.uniform(0, 0.03))
    os.kill(writer, 9)
    assert os.waitpid(writer, 0)[1] == 9
    assert not (folder / "run.sqlite-journal").exists()
    with store.reading(folder) as opened:
        assert last <= (last := children.totals(opened).best or 0)
        assert list(opened.rows("SELECT json FROM sweeps")) == [(str(last),)] * bool(last)
"""


def test_a_kill_while_opening_writing_or_closing_leaves_a_readable_run(run):
    subprocess.run([sys.executable, "-c", KILLED_WRITERS, run], check=True)
    assert count(run) == 200


def test_a_full_disk_is_named_and_what_was_stored_is_safe(run):
    with pytest.raises(InputError, match="disk may be full"), store.writing(run) as opened:
        opened.rows("PRAGMA max_page_count = 1")  # Which SQLite raises to the present size.
        add(opened, 1000)
    stored = count(run)
    with store.writing(run) as opened:
        add(opened, 100)
    assert 200 <= stored == count(run) - 100


def test_a_write_that_the_system_refuses_leaves_no_half_made_run(tmp_path):
    code = "import sys, pathlib; from optevo.store import database as store\n"
    code += "with store.creating(pathlib.Path(sys.argv[1])): pass"
    full = subprocess.run(
        [
            sys.executable,
            "-B",
            "-c",
            f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (9000,) * 2)\n{code}",
            tmp_path,
        ],
        capture_output=True,
        text=True,
    )
    assert "disk may be full" in full.stderr.splitlines()[-1]
    with store.creating(tmp_path) as opened:
        add(opened, 1)
    assert count(tmp_path) == 1


def rewrite(change):
    return lambda run: (run / store.FILENAME).write_bytes(change(files(run)[store.FILENAME]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (rewrite(lambda data: b""), "damaged"),
        (rewrite(lambda data: b"some text\n" * 99), "damaged"),
        (rewrite(lambda data: data[: len(data) // 2]), "damaged"),
        (rewrite(lambda data: data[:8192] + b"\xff" * (len(data) - 8192)), "damaged"),
        (lambda run: alter(run, "PRAGMA application_id = 1"), "not a run's store"),
        (lambda run: alter(run, "PRAGMA user_version = 999"), "format 999.*upgrade optevo"),
        (lambda run: alter(run, "CREATE VIEW v AS SELECT 1"), "views or triggers"),
    ],
)
def test_a_damaged_or_newer_store_is_refused_and_left_as_it_is(damage, message, run):
    damage(run)
    before = files(run)
    with pytest.raises(InputError, match=message):
        count(run)
    with pytest.raises(InputError, match=message), store.writing(run):
        pass
    assert files(run) == before


def test_damage_to_random_bytes_never_gives_another_kind_of_error(run):
    random, whole, refused = Random(0), files(run)[store.FILENAME], 0
    for _ in range(150):
        data = bytearray(whole)
        for _ in range(random.choice([1, 5])):
            data[random.randrange(len(data))] = random.randrange(256)
        (run / store.FILENAME).write_bytes(data)
        try:
            with store.reading(run) as opened:
                children.totals(opened), children.top(opened, 200), children.pareto_front(opened)
        except InputError:
            refused += 1
    assert refused > 10


def test_a_trial_is_replayed_on_the_interpreter_that_it_had():
    plain = Trial(ProgramContestant(restore(SOURCE)), "mlp", 0, 10)
    both = [plain, replace(plain, widest=True)]
    with store.creating(None) as opened:
        for each in both:
            trials.record(opened, "finalists", each, Result("ok", 1.0))
        assert [each.trial for each in trials.recorded(opened)] == both


def test_the_archive_lists_distinct_programs_and_the_front_undominated_ones():
    with store.creating(None) as opened:
        for gain, cost, state in [(1, 1.5, 2), (3, 4, 2), (2, 4, 2), (0, 3, 1), (0, 4, 1)]:
            seen = Assessment("ok", 1.0, gain, gain=gain, cost=cost)
            add(opened, 1, fitness=gain, assessment=seen, state=state)
        seen = Assessment("ok", 1.0, 2.5, gain=2.5, cost=4)
        add(opened, 1, fitness=2.5, fingerprint="f1", assessment=seen, state=2)
        assert [child.id for child in children.top(opened, 4)] == [1, 2, 0, 3]
        assert [child.id for child in children.pareto_front(opened)] == [1, 0, 3]
        assert [child.id for child in children.lineage(opened, 2)] == [0, 1, 2]
        with pytest.raises(InputError, match="ids run from 0 to 5"):
            children.child(opened, 10**30)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore XDG_CACHE_HOME")
def test_compiled_code_that_a_kill_cut_short_is_dropped(tmp_path):
    with environment({"XDG_CACHE_HOME": str(tmp_path)}):
        prefer_defaults()
        folder = Path(os.environ.pop("JAX_COMPILATION_CACHE_DIR"))
        for name in ("whole-cache", "whole-atime", "cut-cache"):
            (folder / name).touch()
        prefer_defaults()
    assert sorted(path.name for path in folder.glob("*-*")) == ["whole-atime", "whole-cache"]
