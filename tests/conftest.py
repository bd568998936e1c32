"""Keeps the tests out of the user's cache folder, and offers training on a formula."""

import gc
import os
import tempfile

import pytest

from optevo.api.run import Run
from optevo.workers import jobs
from tests.support.made_up import World


def pytest_configure(config):
    """One folder for the session, which xdist's workers inherit, so each thing compiles once."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        return
    folder = tempfile.TemporaryDirectory(prefix="optevo-tests-")
    patch = pytest.MonkeyPatch()
    patch.setenv("XDG_CACHE_HOME", folder.name)
    patch.setenv("OPTEVO_CACHE", "off")  # Or one test's trials would answer another's.
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """What earlier files left behind would else be searched again at every collection."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def world(monkeypatch):
    """Everything is real but the training itself, and the report, which has tests of its own."""
    made_up = World()
    monkeypatch.setattr(jobs, "train", made_up.train)
    monkeypatch.setattr(jobs, "describe", made_up.describe)
    monkeypatch.setattr(jobs, "context", lambda handle: made_up.context)
    monkeypatch.setattr(jobs, "accelerator", lambda: (False, "", "made up"))
    monkeypatch.setattr(jobs, "platform", lambda: "made up")
    monkeypatch.setattr(Run, "report", lambda run, *_, **__: run.folder / "report.html")
    return made_up
