import pytest

from tests.support import runs
from tests.support.browser import CHROMIUM, browser

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "<b>run"
    return runs.full_run(folder, 1200, rival=runs.HOSTILE, scales=[1]).report()


@pytest.fixture(scope="module")
def tab(report, tmp_path_factory):
    with browser(tmp_path_factory.mktemp("profile")) as opened:
        opened.visit(report)
        yield opened


def column(tab, table, index):
    bodies = f"[...document.querySelector('{table}').tBodies]"
    return tab.value(f"{bodies}.map(body => body.rows[0].cells[{index}].textContent.trim())")


def click(tab, selector):
    tab.value(f"document.querySelector('{selector}').click()")


def test_it_loads_without_errors_or_requests(tab, report):
    assert tab.told("Runtime.exceptionThrown", "Log.entryAdded") == []
    assert [each["request"]["url"] for each in tab.told("Network.requestWillBeSent")] == [
        report.as_uri()
    ]


def test_names_stay_text(tab):
    assert tab.value("document.title") == "<b>run · optevo"
    assert tab.value("document.images.length") == 0
    assert runs.HOSTILE in column(tab, "#funnel table", 0)
    labels = tab.value("[...document.querySelectorAll('svg text')].map(x => x.textContent)")
    assert any(label.endswith(runs.HOSTILE[-14:]) for label in labels)


@pytest.mark.parametrize("index", [0, 1, 2])
def test_a_heading_sorts_by_number_both_ways(tab, index):
    for descending in (False, True):
        click(tab, f"#best th:nth-child({index + 1}) button")
        values = [float(cell) for cell in column(tab, "#best", index)]
        assert values == sorted(values, reverse=descending)
        assert len(set(values)) > 5


def test_divergence_sorts_last_both_ways(tab):
    for _ in range(2):
        click(tab, "#comparisons th:nth-child(2) button")
        assert column(tab, "#comparisons table", 1)[-1] == "diverged"


def test_a_row_opens_to_its_own_diff_and_lineage_after_sorting(tab):
    click(tab, "#best th:nth-child(4) button")
    shown = "document.querySelector('#best tbody').innerText"
    assert "def train" not in tab.value(shown)
    click(tab, "#best summary")
    assert "def train" in tab.value(shown)
    lineage = tab.value(
        "[...document.querySelectorAll('#best tbody:first-of-type b')].map(b => b.textContent)"
    )
    assert lineage[-2:] == [column(tab, "#best", 7)[0], column(tab, "#best", 0)[0]]


def test_it_fits_a_phone(tab, report):
    tab.visit(report, width=360)
    assert tab.value("document.documentElement.scrollWidth") <= 360
