import pytest

from optevo.runtime import jobs
from tests.funnel.made_up import World


@pytest.fixture
def world(monkeypatch):
    """Everything is real but the training itself."""
    made_up = World()
    monkeypatch.setattr(jobs, "train", made_up.train)
    monkeypatch.setattr(jobs, "describe", made_up.describe)
    monkeypatch.setattr(jobs, "platform", lambda: "made up")
    return made_up
