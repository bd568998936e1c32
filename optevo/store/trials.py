"""The store's record of trials, which is also what keeps any from being run twice."""

from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

from optevo.dsl.parsing.parser import parse
from optevo.store.database import Store, to_json
from optevo.training.contestant import ProgramContestant
from optevo.training.result import Result
from optevo.training.trial import Trial


class Recorded(NamedTuple):
    stage: str
    trial: Trial
    result: Result


def key_of(trial: Trial) -> str:
    """Whether the test split is scored is left out, as it changes nothing else."""
    parts = (
        str(trial.contestant.rule),
        trial.task,
        trial.seed,
        trial.steps,
        trial.batch_size,
        trial.points,
    )
    return sha256(repr(parts).encode()).hexdigest()[:24]


def find(store: Store, key: str, *, test: bool) -> Result | None:
    row = next(store.rows("SELECT result FROM trials WHERE key = ? AND test >= ?", key, test), None)
    return store.decode(row[0], Result) if row else None


def record(store: Store, key: str, stage: str, trial: Trial, result: Result) -> None:
    program = trial.contestant.rule.name, str(trial.contestant.rule)
    run = trial.task, trial.seed, trial.steps, trial.batch_size, trial.points, trial.test
    store.insert("trials", [(key, stage, *program, *run, to_json(result))])


def recorded(store: Store) -> Iterator[Recorded]:
    query = "SELECT stage, name, source, task, seed, steps, batch_size, points, test, result"
    for stage, name, source, *run, test, result in store.rows(
        f"{query} FROM trials ORDER BY rowid"
    ):
        trial = Trial(ProgramContestant(parse(source, name)), *run, test=bool(test))  # type: ignore[misc]
        yield Recorded(stage, trial, store.decode(result, Result))
