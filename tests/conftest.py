"""Keeps the tests out of the user's cache folder."""

import os
import tempfile

import pytest


def pytest_configure(config):
    """One folder for the session, which xdist's workers inherit, so each thing compiles once."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        return
    folder = tempfile.TemporaryDirectory(prefix="optevo-tests-")
    patch = pytest.MonkeyPatch()
    patch.setenv("XDG_CACHE_HOME", folder.name)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
