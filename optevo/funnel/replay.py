"""Trains a run's recorded trials again, and compares. It only ever reads the record."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, replace
from statistics import fmean
from typing import Any

from optevo.configs.loading import load_config
from optevo.configs.schema import Config
from optevo.errors import InputError
from optevo.funnel.history import current
from optevo.funnel.judging import Judge
from optevo.funnel.ladder import stage_of
from optevo.funnel.rejudging import Rejudged, rejudged
from optevo.funnel.rung import verdict_trials
from optevo.proxy_tasks.facts import TaskFacts
from optevo.store import trials
from optevo.store.funnel_records import Entrant, FunnelRecord, RungRecord, Score
from optevo.store.search_records import SearchRecord
from optevo.store.study_records import Comparison
from optevo.store.tables import Store
from optevo.store.versions import changes
from optevo.training.gain import Baseline
from optevo.training.procedure import Procedure, each_of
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
    verdicts: tuple[Rejudged, ...] | None = None
    """Where the runs cannot repeat to the last bit, these are judged in their place."""

    @property
    def agrees(self) -> bool:
        if self.verdicts:
            return not self.conflicts and all(each.holds for each in self.verdicts)
        return not self.conflicts and all(a.difference <= self.tolerance for a in self.agreements)


@dataclass(frozen=True)
class Script:
    """All that a replay needs from the record."""

    runs: dict[tuple[str, str, str, str], list[tuple[Trial, Result]]]
    tasks: dict[str, TaskFacts]
    versions: dict[str, str]
    conflicts: tuple[str, ...]
    rungs: list[tuple[RungRecord, Config]]
    processors: list[str]


def script(store: Store, rung: int | None, program: str | None, *, verdicts_only: bool) -> Script:
    funnels = store.all(FunnelRecord)
    runs: dict[Any, list[tuple[Trial, Result]]] = defaultdict(list)
    # The tables that a user read are checked themselves, and not only the trials behind them.
    for each in (each for funnel in funnels for each in funnel.rungs):
        for standing in each.all_standings:
            for score in standing.scores:
                known = runs[stage_of(each.scale), standing.name, score.task, "verdict"]
                given = [_as_run(store, x) for x in _trials(standing.name, score, each.seeds)]
                pairs = zip(given, score.results, strict=False)
                known += [pair for pair in pairs if pair not in known]
    covered = {(trial.key, result.loss) for pairs in runs.values() for trial, result in pairs}
    for part, trial, result in () if verdicts_only else trials.recorded(store):
        if (trial.key, result.loss) not in covered:
            runs[part, trial.contestant.name, trial.task, "other"].append((trial, result))
    if not runs:
        raise InputError(f"{store.folder} has no recorded training runs to replay")
    stage = None if rung is None else stage_of(rung)
    chosen = _narrowed(_narrowed(runs, 0, "stage", stage), 1, "program", program)
    replayed = {key[:2] for key in chosen}
    conflicts = dict.fromkeys(
        f"the verdict on {name} at {stage_of(each.scale)} does not follow from its losses"
        for funnel in funnels
        for each in funnel.rungs
        for name in _conflicts(each, funnel.config)
        if (stage_of(each.scale), name) in replayed
    )
    recorded = current(funnels) or store.one(SearchRecord)
    tasks = {each.name: each for each in store.all(TaskFacts)}
    versions = recorded.versions if recorded else {}
    rungs = [(each, funnel.config) for funnel in funnels for each in funnel.rungs]
    rungs += [(each.rung, load_config()) for each in store.all(Comparison)]
    return Script(chosen, tasks, versions, tuple(conflicts), rungs, store.run.processors)


def _trials(name: str, score: Score, seeds: list[int]) -> list[Trial]:
    tuned = Entrant(name, score.source).contestant()
    test = any(result.test_loss is not None for result in score.results)
    return verdict_trials(tuned, score.task, seeds, score.steps, test=test)


def _as_run(store: Store, trial: Trial) -> Trial:
    """The record says which engine trained it."""
    return trial if trials.find(store, trial) else replace(trial, traced=False)


def _on_any_engine(trial: Trial) -> str:
    return replace(trial, traced=False).key


def _conflicts(rung: RungRecord, config: Config) -> Iterator[str]:
    """Of a verdict that version 0.4.0 recorded by its own method, only the losses are checked."""
    plan, adamw = config.funnel.rungs.get(str(rung.scale)), rung.standings[0].scores
    for standing in rung.all_standings:
        counts = {len(score.results) for score in standing.scores}
        if standing.effect.of_loss:
            yield from [standing.name] * (counts != {len(rung.seeds)})
            continue
        curves = [rung.baselines.get(score.task, Baseline({})).losses for score in adamw]
        lengths = {len(losses) for curve in curves for losses in curve.values()}
        is_whole = len(counts) == len(lengths) == 1 and 0 < max(counts) <= max(lengths)
        if not (plan and is_whole and [c.get(0) for c in curves] == [s.losses for s in adamw]):
            yield standing.name
            continue
        again = Judge.of(config, plan, rung.baselines).standing(standing.name, standing.scores)
        if not all(map(_is_same, astuple(again.effect), astuple(standing.effect))):
            yield standing.name


def _axes(facts: TaskFacts) -> list[object]:
    return [(each.inputs, each.outputs) for each in facts.tensors if len(each.shape) > 1]


def _is_same(a: object, b: object) -> bool:
    return a == b or (type(a) is type(b) is float and math.isclose(a, b, abs_tol=1e-9))


def _difference(a: float, b: float) -> float:
    return 0.0 if a == b else 1.0 if math.inf in (a, b) else abs(a - b) / max(abs(a), abs(b))


def replay(lab: Lab, script: Script, tolerance: float) -> Replay:
    """The lab's own store must be empty, or it would answer from memory."""
    lab.share(None)
    origins = {name: each.origin for name, each in script.tasks.items()}
    lab.prepare([task for _, _, task, _ in script.runs], origins)
    changed = changes(script.versions, lab.versions())
    for (_, _, task, _), runs in script.runs.items():
        edited = lab.admit([trial.contestant for trial, _ in runs], [task], changed=True)
        lines = [f"the code or the version of {name} changed" for name in edited]
        changed += [line for line in lines if line not in changed]
    for name, facts in lab.facts.items():
        if name in script.tasks and (what := facts.change_from(script.tasks[name])):
            changed.append(f"the {what} of task {name!r} changed")
        elif name in script.tasks and _axes(facts) != _axes(script.tasks[name]):
            changed.append(f"version 0.4.0 misread the layout of some tensors of task {name!r}")
    for line in changed:
        lab.progress.say(line)
    losses: dict[str, float] = {}

    def again(key: tuple[str, str, str, str]) -> Procedure[Agreement]:
        wanted, before = zip(*script.runs[key], strict=True)
        after = yield wanted
        losses.update(zip(map(_on_any_engine, wanted), (each.loss for each in after), strict=True))
        pairs = [(a.loss, b.loss) for a, b in zip(before, after, strict=True)]
        shown = [p for p in pairs if key[3] == "verdict" or max(p) < float("inf")] or pairs
        means = fmean(a for a, _ in shown), fmean(b for _, b in shown)
        pairs += [
            (a.test_loss, b.test_loss)
            for a, b in zip(before, after, strict=True)
            if a.test_loss is not None and b.test_loss is not None
        ]
        return Agreement(*key, len(wanted), *means, max(_difference(a, b) for a, b in pairs))

    everything = each_of([again(key) for key, runs in script.runs.items() if runs])
    found = Replay(tolerance, changed, lab.run(everything, "replay"), script.conflicts)
    causes, certain = _why_bits_differ(script, sorted(lab.pool.kinds), lab.facts)
    if all(each.difference <= tolerance for each in found.agreements):
        return replace(found, changes=changed + causes * certain)

    def replayed(name: str, score: Score, seeds: list[int]) -> list[float] | None:
        keys = list(map(_on_any_engine, _trials(name, score, seeds[: len(score.results)])))
        return [losses[key] for key in keys] if losses.keys() >= {*keys} else None

    verdicts = tuple(rejudged(script.rungs, replayed)) if certain else None
    return replace(found, changes=changed + causes, verdicts=verdicts)


def _why_bits_differ(
    script: Script, now: list[str], facts: Mapping[str, TaskFacts]
) -> tuple[list[str], bool]:
    """Causes that are no fault of the record, and whether one is sure to have acted."""
    sources = {trial.contestant.identity for runs in script.runs.values() for trial, _ in runs}
    if script.versions.get("optevo") == "0.4.0" and any("orthogonalize(" in x for x in sources):
        return ["version 0.4.0 rounded orthogonalize otherwise"], True
    for name, old in script.tasks.items():
        if name in facts and (new := facts[name].version) != old.version:
            return [f"{old.library} {new} may round otherwise than {old.version}"], True
    if not script.processors:
        return ["the processor may be of another kind, which was not recorded"] * bool(now), False
    differ = script.processors != now or len(now) > 1
    kinds = (" and ".join(each) for each in (script.processors, now))
    return ["the processor was {} and is {}".format(*kinds)] * differ, differ


def _narrowed(runs: dict[Any, Any], field: int, kind: str, wanted: Any) -> dict[Any, Any]:
    known = {key[field] for key in runs}
    if wanted is not None and wanted not in known:
        raise InputError(f"the run has no {kind} {wanted!r}; it has {', '.join(sorted(known))}")
    return {key: value for key, value in runs.items() if wanted in (None, key[field])}
