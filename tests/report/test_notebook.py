import re

import pytest

from optevo.api.notebook import show
from optevo.dsl.library import built_in
from optevo.errors import InputError
from optevo.funnel.replay import Agreement, Replay
from optevo.store.study_records import Simplification, Step
from optevo.training.result import Result
from tests.support import runs

LION = built_in("lion")
RESULTS = {
    "program": (lambda: LION, "sign(interp(g, m, b1))"),
    "comparison": (lambda: runs.comparison({runs.HOSTILE: 0.1}), "Recommended"),
    "sweep": (lambda: runs.sweeps([runs.HOSTILE])[0], "Batch size on mlp"),
    "simplification": (lambda: Simplification(str(LION), [Step("drop it", 6)], "lion"), "drop it"),
    "replay": (
        lambda: Replay(0.1, [], [Agreement("1x", "a", "b", "c", 1, 1, 2, 0.5)]),
        "DISAGREES",
    ),
    "children": (lambda: list(runs.made_up_children(2)), "+0.000"),
    "results": (lambda: [Result("ok", 0.25), Result("diverged")], "0.25000"),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_each_result_is_shown_as_inert_html(kind):
    result, expected = RESULTS[kind]
    html = show(result())._repr_html_()
    assert expected in html
    assert "<script" not in html and "<img" not in html


def test_a_run_shows_itself_and_styles_nothing_else(tmp_path):
    run = runs.make_run(tmp_path, runs.made_up_children(20), [runs.funnel({"found-0": 0.1})])
    html = run._repr_html_()
    assert "found-0 beats tuned AdamW" in html and "Fitness over time" in html
    (style,) = re.findall(r"<style.*?>(.*?)</style>", html, re.DOTALL)
    heads = re.findall(r"([^{}]+)\{", re.sub(r"/\*.*?\*/", "", style))
    starts = {selector.split()[0] for head in heads for selector in head.split(",")}
    assert starts == {".optevo", "@media"}


def test_anything_else_is_refused():
    with pytest.raises(InputError, match="cannot show a dict"):
        show({})
