"""An optimizer of optax or PyTorch as a contestant. Nothing here imports its code."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from optevo.dsl.program import LR, WEIGHT_DECAY, finite_number
from optevo.errors import InputError, unknown
from optevo.training.setting import Setting, rounded

_PART = re.compile(r"(\w+)\[\d+\]")


@dataclass(frozen=True)
class OutsideContestant:
    """It is stored as its `identity`, and trains only once a user has named its code again.

    Attributes:
        spec: `module:name` or `file.py:name`.
        library: That of the tasks that it fits.
        code: A digest of its code, or the version of its package.
        takes: The name of its first parameter.
        rate: What it calls `lr`.
        call: How Python spells it.
        fixed: How Python spells the options of a `partial` that are not tuned, after a comma.
        defaults: Of its numbers, with those of a tuple as `betas[0]` and so on.
        origin: `spec`, unless it was given as an object.
    """

    spec: str
    library: Literal["jax", "torch"]
    code: str
    takes: str
    rate: str
    call: str
    fixed: str
    defaults: dict[str, float]
    settings: dict[str, float]
    name: str = field(default="", compare=False)
    make: Callable[..., Any] | None = field(default=None, compare=False)
    origin: str = field(default="python", compare=False)

    @staticmethod
    def restore(source: str, name: str) -> "OutsideContestant":
        try:
            return replace(_adapter().validate_python(json.loads(source)), name=name)
        except (ValidationError, ValueError):
            raise InputError(f"{name}: this is no program, and no outside optimizer") from None

    @cached_property
    def identity(self) -> str:
        kept = "spec", "library", "code", "takes", "rate", "call", "fixed", "defaults", "settings"
        return json.dumps({name: getattr(self, name) for name in kept})

    @property
    def constants(self) -> dict[str, float]:
        return {k: x for k, x in self.settings.items() if k not in (LR, WEIGHT_DECAY)}

    @property
    def decays(self) -> bool:
        return WEIGHT_DECAY in self.settings

    @property
    def is_moved(self) -> bool:
        return self.settings != self.defaults

    def with_setting(self, setting: Setting, steps: int) -> "OutsideContestant":
        found = self.settings | setting.constants | {LR: rounded(self.settings[LR] * setting.scale)}
        if self.decays and setting.decay is not None:
            found[WEIGHT_DECAY] = rounded(setting.decay / (found[LR] * steps))
        return replace(self, settings=found)

    def with_constants(self, /, **values: Any) -> "OutsideContestant":
        found = dict(self.settings)
        for name, value in parts_of(values).items():
            if name not in found:
                raise InputError(f"{self.name}: {unknown('setting', name, found)}")
            found[name] = finite_number(value, f"{self.name}: {name}")
        return replace(self, defaults=found, settings=found)

    def keywords(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those settings as it takes them."""
        found: dict[str, Any] = {}
        for name, value in settings.items():
            if part := _PART.fullmatch(name):
                found[part[1]] = (*found.get(part[1], ()), value)
            else:
                found[self.rate if name == LR else name] = value
        return found


@cache
def _adapter() -> TypeAdapter[OutsideContestant]:
    return TypeAdapter(OutsideContestant)


def parts_of(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """With an entry for each number of a tuple."""
    found: dict[str, Any] = {}
    for name, value in keywords.items():
        is_many = isinstance(value, tuple | list)
        found |= {f"{name}[{n}]": x for n, x in enumerate(value)} if is_many else {name: value}
    return found


def is_outside(source: str) -> bool:
    """Whether stored text stands for an outside optimizer and not for a program."""
    return source.startswith("{")
