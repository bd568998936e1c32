"""Trains a run's recorded trials again, and compares. It only ever reads the record."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import isclose
from statistics import fmean
from typing import Any

from optevo.errors import InputError
from optevo.funnel.ladder import stage_of
from optevo.funnel.record import FunnelRecord, RungRecord, Standing
from optevo.proxy_tasks.facts import TaskFacts
from optevo.store import trials
from optevo.store.database import Store
from optevo.store.versions import changes
from optevo.training.gain import effect, gain
from optevo.training.procedure import Procedure
from optevo.training.result import Result
from optevo.training.trial import Trial
from optevo.workers.lab import Lab

TOLERANCE = 1e-3
"""Relative, on each run's loss. The same processor and libraries agree to the last bit."""


@dataclass(frozen=True)
class Agreement:
    """The runs of one program on one task. `kind` is `verdict`, or `other` for tuning and so on.

    Attributes:
        recorded: The mean loss, of the runs that did not diverge where `kind` is `other`.
        difference: The largest relative difference in any one run.
    """

    stage: str
    program: str
    task: str
    kind: str
    runs: int
    recorded: float
    replayed: float
    difference: float


@dataclass(frozen=True)
class Replay:
    tolerance: float
    changes: list[str]
    """Libraries, data and tasks that are not what they were."""
    agreements: list[Agreement]
    conflicts: tuple[str, ...] = ()
    """Recorded verdicts that do not follow from the recorded losses."""

    @property
    def agrees(self) -> bool:
        return not self.conflicts and all(a.difference <= self.tolerance for a in self.agreements)


@dataclass(frozen=True)
class Script:
    """All that a replay needs from the record."""

    runs: dict[tuple[str, str, str, str], list[tuple[Trial, Result]]]
    tasks: dict[str, TaskFacts]
    versions: dict[str, str]
    conflicts: tuple[str, ...]


def script(store: Store, rung: int | None, program: str | None, *, verdicts_only: bool) -> Script:
    funnel = store.get("funnel", FunnelRecord)
    runs = defaultdict(list)
    # The table that a user read is checked itself, and not only the trials behind it.
    for each in funnel.rungs if funnel else []:
        for standing in each.standings:
            for showing in standing.showings:
                key = stage_of(each.scale), standing.name, showing.task, "verdict"
                again = showing.trials(standing.name, each.seeds)
                runs[key] = list(zip(again, showing.results, strict=False))
    covered = {(trials.key_of(t), r.loss) for pairs in runs.values() for t, r in pairs}
    for part, trial, result in () if verdicts_only else trials.recorded(store):
        if (trials.key_of(trial), result.loss) not in covered:
            runs[part, trial.contestant.rule.name, trial.task, "other"].append((trial, result))
    if not runs:
        raise InputError(f"{store.folder} has no recorded training runs to replay")
    stage = None if rung is None else stage_of(rung)
    chosen = _narrowed(_narrowed(runs, 0, "stage", stage), 1, "program", program)
    versions = (funnel and funnel.versions) or store.get("versions", dict[str, str]) or {}
    conflicts = tuple(_conflicts(funnel, {key[:2] for key in chosen})) if funnel else ()
    return Script(chosen, store.get("tasks", dict[str, TaskFacts]) or {}, versions, conflicts)


def _conflicts(funnel: FunnelRecord, replayed: set[tuple[str, str]]) -> Iterator[str]:
    for rung in funnel.rungs:
        stage = stage_of(rung.scale)
        for each in rung.standings:
            if (stage, each.name) in replayed and not _follows(rung, each, funnel.margin):
                yield f"the verdict on {each.name} at {stage} does not follow from its losses"


def _follows(rung: RungRecord, standing: Standing, margin: float) -> bool:
    losses = rung.standings[0].losses, standing.losses
    if any([*map(len, each)] != [len(rung.seeds)] * len(rung.tasks) for each in losses):
        return False
    found, stated = effect(*losses, margin), standing.effect
    figures = (found.gain, stated.gain), (found.low, stated.low), (found.high, stated.high)
    close = all(isclose(a or 0, b or 0, abs_tol=1e-9) for a, b in figures)
    return close and found.verdict == stated.verdict


def replay(lab: Lab, script: Script, tolerance: float) -> Replay:
    """The lab's own store must be empty, or it would answer from memory."""
    lab.prepare([task for _, _, task, _ in script.runs], script.tasks)
    changed = changes(script.versions, lab.versions())
    for name, facts in lab.facts.items():
        if name in script.tasks and (what := facts.change_from(script.tasks[name])):
            changed.append(f"the {what} of task {name!r} changed")
    for line in changed:
        lab.progress.say(line)

    def again(key: tuple[str, str, str, str]) -> Procedure[Agreement]:
        wanted, before = zip(*script.runs[key], strict=True)
        after = yield wanted
        pairs = [(a.loss, b.loss) for a, b in zip(before, after, strict=True)]
        shown = [p for p in pairs if key[3] == "verdict" or max(p) < float("inf")] or pairs
        means = fmean(a for a, _ in shown), fmean(b for _, b in shown)
        pairs += [
            (a.test_loss, b.test_loss)
            for a, b in zip(before, after, strict=True)
            if a.test_loss is not None and b.test_loss is not None
        ]
        return Agreement(*key, len(wanted), *means, max(abs(gain(a, b)) for a, b in pairs))

    def everything() -> Procedure[list[Agreement]]:
        return (yield [again(key) for key, runs in script.runs.items() if runs])

    return Replay(tolerance, changed, lab.run(everything(), "replay"), script.conflicts)


def _narrowed(runs: dict[Any, Any], field: int, kind: str, wanted: Any) -> dict[Any, Any]:
    known = {key[field] for key in runs}
    if wanted is not None and wanted not in known:
        raise InputError(f"the run has no {kind} {wanted!r}; it has {', '.join(sorted(known))}")
    return {key: value for key, value in runs.items() if wanted in (None, key[field])}
