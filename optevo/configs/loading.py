"""From a preset's name or a TOML file, with overrides, to a checked config."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from optevo.configs.schema import Config
from optevo.errors import InputError, read_text, unknown

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]
Table = dict[str, Any]

_FOLDER = Path(__file__).with_name("presets")
PRESETS = tuple(sorted(path.stem for path in _FOLDER.glob("*.toml")))
_REPLACED_WHOLE = ("budget", "mutations")
"""Tables whose keys only make sense together, and so are not merged with the inherited ones."""


def load_config(
    config: ConfigLike = "default", overrides: Mapping[str, Any] | None = None
) -> Config:
    """`overrides` maps dotted keys, such as `search.population`, to values."""
    if isinstance(config, Config):
        origin, table = "config", config.model_dump()
    elif isinstance(config, Mapping):
        origin, table = "config", _extended(dict(config), "config")
    else:
        origin, table = os.fspath(config), _table(os.fspath(config))
    for key, value in (overrides or {}).items():
        table = _with_key(table, key.split("."), value, key)
    return checked(table, origin)


def checked(table: Any, origin: str) -> Config:
    try:
        config = Config.model_validate(table)
    except ValidationError as error:
        raise InputError(f"{origin}: {_explain(error)}") from None
    if config.budget.minutes is None and config.budget.programs is None:
        raise InputError(f"{origin}: budget: give minutes, programs or both")
    if not config.funnel.ladder(min(config.funnel.up_to, config.funnel.after_search)):
        raise InputError(f"{origin}: funnel: no rung has a scale within up_to and after_search")
    return config


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` texts. A value is TOML, and a bare word is a string."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise InputError(f"--set {assignment}: expected KEY=VALUE")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            overrides[key] = text
    return overrides


def summary(preset: str) -> str:
    return read_text(_FOLDER / f"{preset}.toml").partition("\n")[0].removeprefix("# ")


def _table(name: str) -> Table:
    path = _FOLDER / f"{name}.toml" if name in PRESETS else Path(name).expanduser()
    if name.isidentifier() and not path.is_file():
        raise InputError(unknown("preset", name, PRESETS))
    try:
        table = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        cause = "nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"{name}: not valid TOML: {cause}") from None
    return table if name == "default" else _extended(table, name)


def _extended(table: Table, origin: str) -> Table:
    base = table.pop("extends", "default")
    if base not in PRESETS:
        raise InputError(f"{origin}: extends: {unknown('preset', str(base), PRESETS)}")
    return _merged(_table(base), table)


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
    location = [str(part) for part in fault["loc"] if "[" not in str(part) and "-" not in str(part)]
    if fault["type"] == "extra_forbidden":
        *parents, key = map(str, fault["loc"])
        within = f" in [{'.'.join(parents)}]" if parents else ""
        if not parents and (home := [n for n in Config.model_fields if key in _keys([n])]):
            return f"unknown key {key!r}; did you mean '{home[0]}.{key}'?"
        return unknown("key", key, _keys(parents)).replace(f"{key!r}", f"{key!r}{within}", 1)
    given = "" if fault["type"] == "missing" else f", not {fault['input']!r:.60}"
    return f"{'.'.join(location)}: {fault['msg'].lower()}{given}"


def _keys(path: Sequence[str]) -> list[str]:
    model: Any = Config
    for part in path:
        model = get_args(model)[-1] if part.isdigit() else model.model_fields[part].annotation
    is_section = isinstance(model, type) and issubclass(model, BaseModel)
    return list(model.model_fields) if is_section else []
