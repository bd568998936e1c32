"""What a search's shortcuts cost: children that it did not train in full are now trained in full.

    python -m benchmarks.shortcuts RUN... [--sample N]

The runs are of the default preset. Each child is compared with its parent, without the guards. Two
rows are for scale: children that passed, and parents again with a rate that is 1% higher, which
shows what chance alone does, as training is chaotic.
"""

import argparse
import math
from collections import defaultdict
from dataclasses import replace
from functools import partial
from random import Random
from statistics import fmean, median

from scipy.stats import binomtest

import optevo
from optevo.api.configuring import configure
from optevo.dsl.analysis.prune import prune
from optevo.proxy_tasks.named import TaskSet
from optevo.search.assessment import Assessor, did_the_same
from optevo.search.genome import with_rate
from optevo.store import children
from optevo.store import database as store
from optevo.store.search_records import SearchRecord
from optevo.workers import jobs
from optevo.workers.session import new_or_existing, session

AHEAD, FAR = configure("default").search.retune, 0.15
"""The lead at which a search takes a second look, and about three times the noise of fitness."""


def shortcut(child, parent, terms):
    seen = child.assessment
    if seen.outcome == "rejected" and did_the_same(seen, parent):
        return "probe: as its parent"
    if seen.outcome == "stopped":
        return None if terms[len(seen.gains) - 1].guard else "hurdle"
    return {"rejected": "probe", "ok": "none: passed"}.get(seen.outcome)


def cases_of(run):
    """Kinds of shortcut, each with an assessor that takes none, a child and its parent's result."""
    with store.reading(run.folder) as opened:
        family, record = list(children.select(opened)), opened.one(SearchRecord)
    off = {"probe": False, "match_scale": False, "retune": False}
    search = run.config.search.model_copy(update=off)
    terms = [term for term in record.terms if not term.guard]
    assessor = Assessor(search, terms)
    parents = {}
    for child in (each for each in family if each.assessment and each.parent is not None):
        source = family[child.parent]
        parent = source.assessment or family[source.same_as].assessment
        if parent.outcome == "ok" and (kind := shortcut(child, parent, record.terms)):
            gains = (g for g, s in zip(parent.gains, record.terms, strict=True) if not s.guard)
            parent = replace(parent, gains=tuple(gains))
            yield kind, (assessor, child.program(), parent)
            parents[source.id] = assessor, with_rate(source.program(), parent.lr * 1.01), parent
    yield from (("none: chance", case) for case in parents.values())


def gap(assessor, program, parent):
    handles = {term.task: term.task for term in assessor.terms}
    found = jobs.run(handles, partial(assessor.assess, prune(program), parent, None, False))
    if found.outcome != "ok":
        return -math.inf
    rows = zip(assessor.terms, found.gains, parent.gains, strict=True)
    return sum(term.weight * (mine - theirs) for term, mine, theirs in rows)


def share(hits):
    low, high = binomtest(sum(hits), len(hits)).proportion_ci()
    return f"{fmean(hits):.0%} [{low:.0%}, {high:.0%}]"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("runs", nargs="+", type=optevo.Run)
    parser.add_argument("--sample", type=int, default=60, help="children of each kind")
    given = parser.parse_args()
    cases = defaultdict(list)
    for run in given.runs:
        for kind, case in cases_of(run):
            cases[kind].append(case)
    proposed = sum(run.totals.proposed for run in given.runs)
    config = given.runs[0].config
    print("shortcut | share of children | sampled | median gap | ahead | far behind")
    with session(config, TaskSet(), new_or_existing(None, config)) as lab:
        for kind in sorted(cases, key=lambda kind: ("none" in kind, kind)):
            sample = Random(0).sample(cases[kind], min(given.sample, len(cases[kind])))
            gaps = lab.gather([partial(gap, *case) for case in sample])
            cells = (
                f"{len(cases[kind]) / proposed:.0%}" * ("chance" not in kind),
                len(gaps),
                f"{median(gaps):+.2f}",
                share([each > AHEAD for each in gaps]),
                share([each < -FAR for each in gaps]),
            )
            print(kind, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
