"""Made-up run folders, written through the real store without any training."""

import math
import random
from functools import cache
from itertools import islice, product

from optevo.api.configuring import resolve
from optevo.api.run import Run
from optevo.configs.loading import load_config
from optevo.dsl.analysis.prune import prune
from optevo.dsl.library import built_in
from optevo.funnel.judging import Judge, ranking
from optevo.proxy_tasks.named import TaskSet
from optevo.store import children
from optevo.store import database as store
from optevo.store.funnel_records import Entrant, FunnelRecord, RungRecord, Score
from optevo.store.search_records import Assessment, Child, SearchRecord, Selection, Transfer
from optevo.store.study_records import Comparison, Point, Simplification, Step, SweepRecord
from optevo.store.tables import RunRecord
from optevo.training.gain import Baseline
from optevo.training.result import Result
from optevo.training.setting import Setting
from optevo.training.verdict import Effect
from tests.support.programs import random_programs

HOSTILE = "</svg></script><img src=x onerror=\"document.title='run'\">&amp;$\\frac$ 名"
CONFIG = resolve(load_config("default"), TaskSet())
_OUTCOMES = {"ok": 60, "stopped": 15, "rejected": 18, "diverged": 6, "failed": 1}


def make_run(folder, proposals=(), records=()):
    with store.creating(folder, RunRecord(CONFIG), *records) as opened:
        add_children(opened, proposals)
    return Run(folder)


def add_children(opened, proposals):
    totals, proposals = children.totals(opened), iter(proposals)
    while batch := list(islice(proposals, 5000)):
        for child in batch:
            totals.count(child)
        children.append(opened, batch, totals)


def made_up_children(count, cached=0.3, seed=0):
    """A search whose fitness creeps up, and whose lineages grow as long as a real one's."""
    rng, best, fit = random.Random(seed), -math.inf, []
    for number in range(count):
        source, statements, live, state = rng.choice(_pool()) if number else _pool()[0]
        parent, inherited = max(rng.sample(fit[-64:], min(len(fit), 3)), default=(None, 0.0))
        outcome = rng.choices(list(_OUTCOMES), _OUTCOMES.values())[0] if number else "ok"
        trend = 0.9 * (1 - math.exp(-4 * number / count))
        fitness = trend + rng.gauss(0, 0.02) - rng.expovariate(4) if number else 0.0
        fitness = fitness if outcome == "ok" else None
        assessment = Assessment(
            outcome, 0.01, fitness, (0.1,) * 7, 0.06, 0.7, {}, fitness, 1 + live / 20
        )
        same_as = None
        if number and rng.random() < cached:
            outcome, same_as, fitness, assessment = "cached", parent, inherited, None
        elif outcome == "ok":
            fit.append((number, fitness))
        champion = outcome == "ok" and fitness > best
        best = fitness if champion else best
        mutation = rng.choice(["wrap", "swap", "nudge", "bypass"]) if number else "start"
        key = f"{number if same_as is None else same_as:024x}"
        head = number, parent, mutation, outcome, same_as, key, key, fitness, statements, live
        yield Child(*head, state, champion, 0.05 * (number + 1), assessment, source)


def rung(gains, scale=1, tasks=("mlp",), seeds=3):
    """`gains` has by how much each rival's loss is below AdamW's, or None for one that diverges."""
    rng = random.Random(scale)
    scores = {
        name: [
            Score(t, 100, Setting(), _source(name), _results(gain, seeds, rng), 1) for t in tasks
        ]
        for name, gain in {"adamw": 0.0, **gains}.items()
    }
    baselines = {
        each.task: Baseline({n: [x - 0.05 * n for x in each.losses] for n in (-1, 0, 1)})
        for each in scores["adamw"]
    }
    judged = [Judge(baselines, 0, 0).standing(name, own) for name, own in scores.items()]
    scales = dict.fromkeys(tasks, float(scale))
    return RungRecord(scale, scales, list(range(seeds)), True, judged, baselines)


def funnel(gains, scales=(1,), **options):
    """Lion and Muon are references, and a name like `found-7` stands for that child."""
    contestants = [Entrant("adamw", _source("adamw"), "gate")]
    for name in gains:
        role = "reference" if name in ("lion", "muon") else "candidate"
        child = int(name.removeprefix("found-")) if name.startswith("found-") else None
        contestants.append(Entrant(name, _source(name), role, child))
    rungs = [rung(gains, n, **options) for n in scales]
    record = FunnelRecord(1, 1, CONFIG, contestants, max(scales, default=10), rungs)
    record.ranking = ranking(record)
    return record


def comparison(gains, task="mlp"):
    record = rung(gains, tasks=[task])
    names = [each.name for each in sorted(record.standings, key=lambda s: s.scores[0].loss)]
    return Comparison(task, 1000, record, names, None, names[0])


def sweeps(names, task="mlp"):
    """One of each kind. The largest batch and the highest rate diverge."""

    def losses(distance, diverges):
        return [math.inf if diverges else 0.4 + 0.01 * distance + 0.004 * n for n in range(2)]

    batch = [
        Point(name, 4**i, 300, 0.01, 0.1, losses((5 - i) ** 2 + 3 * n, i == 5))
        for n, name in enumerate(names)
        for i in range(6)
    ]
    grid = [
        Point(name, 32, 300, 2**i / 800, 4**j / 640, losses((i - 3) ** 2 + j, i == 6), (i, j))
        for name, i, j in product(names, range(7), range(6))
    ]
    return [SweepRecord("batch", task, batch), SweepRecord("sensitivity", task, grid)]


def full_run(folder, count=400, cached=0.3, rival="muon", tasks=("mlp",), scales=(1, 10)):
    """A search with everything that can follow one. `rival` also names a task of the studies."""
    run = make_run(folder, made_up_children(count, cached))
    with store.writing(folder) as opened:
        line = children.champions(opened)
        name = f"found-{line[-1].id}"
        record = funnel({"lion": -0.04, rival: 0.05, name: 0.08}, scales, tasks=tasks)
        transfers = [
            Transfer(each.id, True, each.fitness, 0.2 * each.fitness * (1.3 - each.fitness))
            for each in line[:: max(len(line) // 8, 1)][:-1] + line[-1:]
        ]
        steps = [Step("as given", 9), Step(rival, 7, Effect(0.0, -0.01, 0.01, "undecided"))]
        simplified = {name: Simplification(_source(name), steps, f"this is `{rival}`")}
        chosen = list(tasks), transfers, None, record.entrants[-1:], simplified
        for each in (
            record,
            SearchRecord(True, references={"lion": -0.3, rival: 0.6}),
            Selection(count, CONFIG.finalists, *chosen),
            comparison({rival: 0.05, "lion": -0.04, "sgd": None}, rival),
            *sweeps(["adamw", rival], rival),
        ):
            opened.add(each)
    return run


def _source(name):
    return str(built_in("adamw" if name == "adamw" else "lion"))


def _results(gain, seeds, rng):
    if gain is None:
        return [Result("diverged", steps=7)] * seeds
    ends = [0.5 * (1 - gain + rng.gauss(0, 0.003)) for _ in range(seeds)]
    curves = [tuple((20 * n, end * (1 + (5 - n) ** 2 / 25)) for n in range(1, 6)) for end in ends]
    return [Result("ok", c[-1][1], 0.8, 100, c, c[-1][1], 0.8, seconds=0.1) for c in curves]


@cache
def _pool():
    programs = [built_in("adamw"), *random_programs(40, seed=0)]
    return [
        (str(each), len(each.statements), len(live.statements), len(live.slots))
        for each, live in zip(programs, map(prune, programs), strict=True)
    ]
