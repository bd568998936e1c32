"""The store's table of trials."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from optevo.store.tables import Store, to_json
from optevo.training.contestant import restored
from optevo.training.result import Result
from optevo.training.trial import Trial


class Recorded(NamedTuple):
    stage: str
    trial: Trial
    result: Result


def find(store: Store, trial: Trial) -> Result | None:
    """The test split's figures are shown only to a trial that asks for them."""
    query = "SELECT result FROM trials WHERE key = ? AND test >= ?"
    for (text,) in store.rows(query, trial.key, trial.test):
        found = store.decode(text, Result)
        return found if trial.test else replace(found, test_loss=None, test_metric=None)
    return None


def record(store: Store, stage: str, trial: Trial, result: Result) -> None:
    contestant = trial.contestant.name, trial.contestant.identity
    run = trial.task, trial.seed, trial.steps, trial.batch_size, trial.points, trial.test
    store.insert("trials", [(trial.key, stage, *contestant, *run, to_json(result))])


def recorded(store: Store) -> Iterator[Recorded]:
    query = "SELECT key, stage, name, source, task, seed, steps, batch_size, points, test, result"
    for key, stage, name, source, *run, result in store.rows(f"{query} FROM trials ORDER BY rowid"):
        trial = Trial(restored(source, name), *run)
        by_engine = replace(trial, widest=True), replace(trial, traced=True)
        trial = next((each for each in by_engine if each.key == key), trial)  # Only the key tells.
        if not (found := store.decode(result, Result)).times:  # A timing cannot be repeated.
            yield Recorded(stage, trial, found)
