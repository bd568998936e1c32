"""Procedures on a pool that answers backwards, with made-up training."""

from dataclasses import replace

import pytest

from optevo.dsl.library import built_in
from optevo.errors import MachineError
from optevo.proxy_tasks.named import TaskSet
from optevo.store import database as store
from optevo.store import trials
from optevo.training.contestant import ProgramContestant
from optevo.training.procedure import attempt
from optevo.training.result import Result
from optevo.training.trial import Trial
from optevo.workers.lab import Lab
from optevo.workers.progress import Progress

FATAL = 13


class Backwards:
    size, kinds = 2, frozenset()

    def __init__(self):
        self.waiting, self.trained = [], []

    def submit(self, key, job):
        self.waiting.append((key, job))

    def collect(self):
        key, job = self.waiting.pop()
        trial = job.args[1]
        if not isinstance(trial, Trial) or trial.seed == FATAL:
            return [(key, MachineError("it was killed"))]
        self.trained.append(trial.seed)
        return [(key, Result("ok", trial.seed / 3, test_loss=-1.0 if trial.test else None))]


@pytest.fixture
def lab():
    with store.creating(None) as opened:
        lab = Lab(Backwards(), opened, TaskSet(), Progress())
        lab.handles["task"] = "task"
        yield lab


def trial(seed, **fields):
    return replace(Trial(ProgramContestant(built_in("sgd")), "task", seed, 10), **fields)


def asking(*wanted):
    return (yield wanted)


def test_results_come_back_in_the_shape_and_order_asked_for(lab):
    nested = asking(trial(3), asking(trial(6), asking(), trial(3)), trial(0))
    one, two, zero = (Result("ok", loss) for loss in (1, 2, 0))
    assert lab.run(nested, "stage") == [one, [two, [], one], zero]
    assert sorted(lab.pool.inner.trained) == [0, 3, 6]


def test_a_stored_trial_is_not_run_again_and_reads_back_exactly(lab):
    first = lab.run(asking(trial(1)), "first")
    assert (lab.run(asking(trial(1)), "second"), lab.pool.inner.trained) == (first, [1])
    assert list(trials.recorded(lab.store)) == [("first", trial(1), first[0])]


def test_a_lost_trial_is_no_result_and_costs_no_other(lab):
    with pytest.raises(MachineError, match="a run of sgd on task: it was killed"):
        lab.run(asking(asking(trial(1), trial(FATAL)), trial(2)), "stage")
    assert sorted(each.trial.seed for each in trials.recorded(lab.store)) == [1, 2]
    caught = lab.run(asking(attempt(asking(trial(FATAL))), trial(3)), "stage")
    assert caught == ["a run of sgd on task: it was killed", Result("ok", 1)]


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 11},
        {"batch_size": 4},
        {"points": 2},
        {"probe": 3},
        {"contestant": ProgramContestant(built_in("lion"))},
        {"task": "b"},
    ],
)
def test_trials_that_differ_are_kept_apart(change):
    assert trial(1).key != trial(1, **change).key


def test_the_test_split_is_seen_only_by_who_asks_for_it(lab):
    seen = [lab.run(asking(trial(1, test=test)), "stage")[0] for test in (False, True, False)]
    assert [result.test_loss for result in seen] == [None, -1, None]
    assert lab.pool.inner.trained == [1, 1]


def test_a_task_that_kills_its_worker_is_named_as_such(lab):
    with pytest.raises(MachineError, match="could not set up a task: it was killed"):
        lab.prepare(["mlp"])
