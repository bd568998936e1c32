import pytest

from optevo.api import runs as api
from optevo.report.run import Run
from optevo.workers import jobs
from tests.funnel.made_up import World


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """Drawing it takes longer than these funnels do, and it has tests of its own."""
    monkeypatch.setattr(api, "_reported", Run)


@pytest.fixture
def world(monkeypatch):
    """Everything is real but the training itself."""
    made_up = World()
    monkeypatch.setattr(jobs, "train", made_up.train)
    monkeypatch.setattr(jobs, "describe", made_up.describe)
    monkeypatch.setattr(jobs, "platform", lambda: "made up")
    return made_up
