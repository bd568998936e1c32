"""The versions of everything that a run's numbers depend on."""

import platform
from collections.abc import Mapping
from importlib import metadata

from optevo.dsl.analysis.fingerprint import FINGERPRINT_VERSION

SEARCH_VERSION = 4
"""Raise this whenever a config and seed would give other children than they did."""


def versions(processor: str) -> dict[str, str]:
    own = {"fingerprint": FINGERPRINT_VERSION, "search": SEARCH_VERSION}
    found = {name: str(version) for name, version in own.items()}
    found |= {"python": platform.python_version(), "processor": processor}
    return found | {name: _installed(name) for name in ("optevo", "jax", "jaxlib", "numpy")}


def changes(recorded: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [
        f"{name} was {recorded[name]} and is {version}"
        for name, version in now.items()
        if recorded.get(name, version) != version
    ]


def _installed(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:  # Run from a checkout.
        return "not installed"
