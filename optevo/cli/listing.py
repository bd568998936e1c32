"""The command that lists what is built in."""

from enum import StrEnum
from typing import Any

from optevo.cli.common import JsonOption, app, print_json


class Kind(StrEnum):
    PROGRAMS = "programs"
    OPS = "ops"
    TASKS = "tasks"
    CONFIGS = "configs"


@app.command("list")
def list_built_in(kind: Kind, as_json: JsonOption = False) -> None:
    """List the built-in programs, ops, tasks or configs."""
    entries = _entries(kind)
    if as_json:
        print_json(entries)
    else:
        from optevo.report.tables import Table
        from optevo.report.terminal import print_table

        print_table(Table("", list(entries[0]), [list(map(str, e.values())) for e in entries]))


def _entries(kind: Kind) -> list[dict[str, Any]]:
    from optevo.dsl.library import BUILT_IN, built_in
    from optevo.dsl.ops import OP_SETS, OPS
    from optevo.proxy_tasks.catalog import TASKS

    match kind:
        case Kind.PROGRAMS:
            programs = map(built_in, BUILT_IN)
            return [{"name": p.name, "slots": len(p.slots), "summary": p.summary} for p in programs]
        case Kind.OPS:
            return [
                {
                    "name": op.name,
                    "operands": ", ".join(op.parameters),
                    "also": op.symbol or "".join(op.aliases),
                    "set": group,
                    "summary": op.summary,
                }
                for group, names in OP_SETS.items()
                for op in map(OPS.__getitem__, names)
            ]
        case Kind.TASKS:
            sizes = "name", "weights", "steps", "batch_size", "seconds"
            return [
                {name: getattr(task, name) for name in sizes}
                | {"scale": round(task.scale, 1), "summary": task.description}
                for task in TASKS.values()
            ]
        case Kind.CONFIGS:
            from optevo.configs.loading import PRESETS, summary

            return [{"name": name, "summary": summary(name)} for name in PRESETS]
