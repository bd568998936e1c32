"""A seed's first children, on made-up training that rounds alike on any processor.

If this fails, a config and seed give other children than they did. Raise `SEARCH_VERSION`, say so
in the changelog, and add the new version's digests. Never change those of a released version.
"""

from hashlib import sha256
from random import Random

import pytest

import optevo
from optevo.store.versions import SEARCH_VERSION
from tests.support.made_up import loss_of

DIGESTS = {4: {"default": "672e9297a0bc0a73", "paper": "46e05926f4702c30"}}
SHORT_HEATS = {"default": {"search.heat": 30}, "paper": {}}


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_first_children_of_a_seed_are_pinned(world, preset, tmp_path):
    def surface(trial):
        ops = [each.op for each in trial.contestant.rule.statements]
        return round(loss_of(trial) * Random(str(ops)).uniform(0.98, 1.02), 6)

    world.loss_of = surface
    options = {
        "programs": 80,
        "overrides": {"search.lookahead": 8} | SHORT_HEATS[preset],
        "funnel": False,
    }
    run = optevo.run_search(preset, tmp_path, seed=3, **options, **world.where)
    rows = ((c["parent"], c["mutation"], c["outcome"], c["source"]) for c in run.programs())
    found = [(*row, source[source.index("def ") :]) for *row, source in rows]
    assert len({parent for parent, *_ in found}) > 2
    assert sha256(repr(found).encode()).hexdigest()[:16] == DIGESTS[SEARCH_VERSION][preset]
