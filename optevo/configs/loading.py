"""From a preset's name or a TOML file, with overrides, to a checked config."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from optevo.configs.schema import Config
from optevo.errors import InputError, unknown
from optevo.files import path_of, read_text

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]
Table = dict[str, Any]

_FOLDER = Path(__file__).with_name("presets")
PRESETS = tuple(sorted(path.stem for path in _FOLDER.glob("*.toml")))
_REPLACED_WHOLE = ("budget", "mutations")
"""Tables whose keys only make sense together, and so are not merged with the inherited ones."""
_MAY_BE_FALSE = ("hurdle", "retune", "max_cost", "heat")
_CAUSES = {
    "missing": "is missing",
    "too_short": "should not be empty",
    "list_type": 'should be a list, such as ["a", "b"]',
    "bool_type": "should be true or false",
    "dict_type": "should be a table",
    "model_type": "should be a table",
}
"""In the words of TOML, where pydantic's are those of Python."""


def load_config(
    config: ConfigLike = "default", overrides: Mapping[str, Any] | None = None
) -> Config:
    """`overrides` maps dotted keys, such as `search.population`, to values."""
    if isinstance(config, Config):
        origin, table = "config", config.model_dump()
    elif isinstance(config, Mapping):
        origin, table = "config", _extended(dict(config), "config")
    else:
        origin = str(path_of(config))
        table = _table(os.fspath(config))
    if "search.tasks" in (overrides or {}):
        table = _without_companions(table)
    for key, value in (overrides or {}).items():
        table = _with_key(table, key.split("."), value, key)
    return checked(table, f"{origin} with its options" if overrides else origin)


def checked(table: Any, origin: str) -> Config:
    try:
        config = Config.model_validate(table)
    except ValidationError as error:
        raise InputError(f"{origin}: {_explain(error)}") from None
    if config.budget.minutes is None and config.budget.programs is None:
        raise InputError(f"{origin}: budget: give minutes, programs or both")
    if not config.funnel.ladder(min(config.funnel.up_to, config.funnel.after_search)):
        raise InputError(f"{origin}: funnel: no rung has a scale within up_to and after_search")
    if any(each.kind != "batch" and (each.batch_sizes or each.examples) for each in config.sweeps):
        raise InputError(f"{origin}: batch sizes and examples are for the batch sweep")
    return config


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` texts. A value is TOML, and needs no quotes, which shells eat."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise InputError(f"--set {assignment}: expected KEY=VALUE")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            overrides[key] = _bare(text)
    return overrides


def _bare(text: str) -> str | list[str]:
    if text.startswith("[") and text.endswith("]"):
        return [each.strip() for each in text[1:-1].split(",") if each.strip()]
    return text


def summary(preset: str) -> str:
    return read_text(_FOLDER / f"{preset}.toml").partition("\n")[0].removeprefix("# ")


def _table(name: str) -> Table:
    path = _FOLDER / f"{name}.toml" if name in PRESETS else path_of(name)
    if name.isidentifier() and not os.path.isfile(path):  # noqa: PTH113 (never raises)
        raise InputError(unknown("preset", name, PRESETS))
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"{name}: not valid TOML: {cause}") from None
    return table if name == "default" else _extended(table, name)


def _extended(table: Table, origin: str) -> Table:
    base = table.pop("extends", "default")
    if base not in PRESETS:
        raise InputError(f"{origin}: extends: {unknown('preset', str(base), PRESETS)}")
    inherited = _table(base)
    if isinstance(search := table.get("search"), Mapping) and "tasks" in search:
        inherited = _without_companions(inherited)
    return _merged(inherited, table)


def _without_companions(table: Table) -> Table:
    """These were chosen to go with the tasks that are about to be replaced."""
    return _merged(table, {"search": {"guard_tasks": [], "timed_on": [], "lengths": [1]}})


def _merged(base: Table, changes: Mapping[str, Any]) -> Table:
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both and key not in _REPLACED_WHOLE else value
    return merged


def _with_key(table: Any, path: list[str], value: Any, key: str) -> Any:
    if not path:
        return value
    first, *rest = path
    if not isinstance(table, dict):
        raise InputError(f"cannot set {key}: what holds {first!r} is not a table")
    return {**table, first: _with_key(table.get(first, {}), rest, value, key)}


def _explain(error: ValidationError) -> str:
    # A misspelled key also leaves the right one missing, and the first is the better clue.
    fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    *parents, key = [str(part) for part in fault["loc"]] or [""]
    if fault["type"] == "extra_forbidden":
        return _unknown_key(key, parents)
    if key == "[key]":
        wanted = "a scale, such as 10" if "rungs" in parents else "a name"
        return f"{'.'.join(parents[:-1])}: the key {parents[-1]!r} should be {wanted}"
    place, cause = ".".join([*parents, key]), _CAUSES.get(fault["type"], fault["msg"])
    if parents[1:] and parents[1] in _MAY_BE_FALSE:  # The key names a union's arm.
        number = "whole number" if parents[1] == "heat" else "number"
        place, cause = ".".join(parents), f"should be a {number} above 0, or false"
    given = "" if fault["type"] == "missing" else f", not {fault['input']!r:.60}"
    return f"{place}: {cause.removeprefix('Input ')}{given}".removeprefix(": ")


def _unknown_key(key: str, parents: list[str]) -> str:
    homes = [name for name in Config.model_fields if key in _keys([name])]
    homes += [""] * (key in Config.model_fields)
    within = f" in [{'.'.join(parents)}]" if parents else ""
    if not homes:
        return unknown("key", key, _keys(parents)).replace(f"{key!r}", f"{key!r}{within}", 1)
    home = f"in [{homes[0]}]" if homes[0] else "above the first table"
    return f"unknown key {key!r}{within}; it belongs {home}"


def _keys(path: Sequence[str]) -> list[str]:
    model: Any = Config
    for part in path:
        model = get_args(model)[-1] if get_args(model) else model.model_fields[part].annotation
    is_section = isinstance(model, type) and issubclass(model, BaseModel)
    return list(model.model_fields) if is_section else []
