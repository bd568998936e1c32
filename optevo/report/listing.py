"""Every program of a run, as records, CSV or JSON. Memory does not grow with the run."""

import csv
import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from optevo.dsl.parsing.parser import for_parse
from optevo.errors import InputError
from optevo.files import linked, replacing, require_new
from optevo.store import children
from optevo.store.database import reading

Record = dict[str, Any]

# `statements` counts the live ones, as in every other command's JSON.
_FIELDS = {
    "id": "id",
    "parent": "parent",
    "mutation": "mutation",
    "outcome": "outcome",
    "same_as": "same_as",
    "fingerprint": "fingerprint",
    "fitness": "fitness",
    "champion": "champion",
    "statements": "live",
    "all_statements": "statements",
    "state": "state",
    "seconds": "elapsed",
    "source": "source",
}
_PAGE = 2000
_FORMULA_STARTS = ("=", "+", "-", "@")


def records(folder: Path) -> Iterator[Record]:
    """The programs that the run holds now, in the order in which they were proposed."""
    with reading(folder) as store:
        count = children.totals(store).proposed
    pages = (_page(folder, start, min(start + _PAGE, count)) for start in range(0, count, _PAGE))
    return (record for page in pages for record in page)


def write_programs(folder: Path, out: Path, *, force: bool = False) -> Path:
    """Write them in the format that the suffix of `out` names."""
    write = {".csv": write_csv, ".json": write_json}.get(out.suffix.lower())
    if not write:
        raise InputError(f"{out}: the name must end in .csv or .json")
    if not force:
        require_new(out)
    listed = records(folder)
    with replacing(linked(out), encoding="utf-8", errors="replace", newline="") as file:
        write(listed, file)
    return out


def write_csv(listed: Iterable[Record], file: IO[str]) -> None:
    writer = csv.writer(file)
    writer.writerow(_FIELDS)
    writer.writerows(map(_as_text, record.values()) for record in listed)


def write_json(listed: Iterable[Record], file: IO[str]) -> None:
    """One array, with a program on each line."""
    file.write("[")
    for index, record in enumerate(listed):
        file.write(("," if index else "") + "\n" + json.dumps(record, allow_nan=False))
    file.write("\n]\n")


def _page(folder: Path, start: int, end: int) -> list[Record]:
    # A read of its own for each page, so that a slow consumer never keeps a search from resuming.
    with reading(folder) as store:
        page = children.select(store, "WHERE id >= ? AND id < ? ORDER BY id", start, end)
        rows = [{key: _finite(getattr(c, name)) for key, name in _FIELDS.items()} for c in page]
    return [row | {"source": for_parse(row["source"])} for row in rows]


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_text(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    runs = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if runs else cell
