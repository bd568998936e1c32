"""A real search with a guard task."""

import optevo
from optevo.store.search_records import SearchRecord
from tests.support import tasks
from tests.support.commands import substance

BOTH = [tasks.TINY, f"{tasks.__file__}:brief"]
CONFIG = {
    "extends": "smoke",
    "search": {"tasks": BOTH[:1], "guard_tasks": BOTH[1:], "lookahead": 4, "heat": 32},
}


def test_a_guard_only_counts_against_a_child_and_rates_survive_a_resume(tmp_path):
    whole = optevo.run_search(CONFIG, tmp_path / "whole", programs=80, funnel=False, workers=0)
    [search] = whole.records(SearchRecord)
    assert [(s.task, s.weight, s.guard) for s in search.terms] == [
        ("tiny", 1, False),
        ("brief", 0.2, True),
    ]
    found = [each.assessment for each in whole.top(80)]
    assert all(-1 < each.gains[1] <= 0 for each in found)
    assert any(each.rates for each in found)

    optevo.run_search(CONFIG, tmp_path / "parts", programs=40, funnel=False, workers=0)
    parts = optevo.resume(tmp_path / "parts", programs=80, tasks=BOTH, workers=0)
    assert substance(parts)["children"] == substance(whole)["children"]
