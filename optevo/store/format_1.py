"""The migration from format 1, of versions up to 0.4.0, which kept its records as named JSON.

What that release worked out whenever a run was read, such as the order of the candidates, is
worked out here by its rules. So a stored run goes on saying what it said.
"""

import json
import math
import re
from itertools import count, takewhile
from statistics import fmean
from typing import Any

from optevo.dsl.ops import OPS
from optevo.dsl.parsing.parser import restore
from optevo.dsl.tensors import Tensor
from optevo.store.tables import FORMAT_VERSION, ORIGINALS, RECORD_COLUMNS, Store, to_json

Json = dict[str, Any]

_LOST = "version 0.4.0 lost it to a dead or hung worker"
_LATER_KEYS: Json = {
    **{"guard_tasks": [], "custom_ops": "", "retune": False},
    **{"lengths": [1], "objective": "steps", "timed_on": [], "max_cost": False},
    **{"parts": [], "heat": False, "leaders": 1},
}
_FAILED = """result LIKE '{"status":"failed"%'"""


def migrate(store: Store, *, in_place: bool) -> None:
    """Within a transaction. If not `in_place`, the new tables last only while the store is open."""
    try:
        documents = {name: json.loads(text) for name, text in store.rows("SELECT * FROM documents")}
        tables = _tables(documents, store)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        raise store.damaged("a record is unreadable") from None
    for table, records in tables.items():
        store.rows(f"CREATE {'' if in_place else 'TEMP'} TABLE {table} {RECORD_COLUMNS}")
        for record in records:
            store.rows(f"INSERT INTO {table} (json) VALUES (?)", to_json(record))
    if in_place:
        store.rows(f"DELETE FROM trials WHERE {_FAILED}")
        for statement in "DROP TABLE documents", ORIGINALS, f"PRAGMA user_version={FORMAT_VERSION}":
            store.rows(statement)
    elif list(store.rows(f"SELECT 1 FROM trials WHERE {_FAILED}")):
        store.rows(f"CREATE TEMP TABLE trials AS SELECT * FROM main.trials WHERE NOT {_FAILED}")


def _tables(old: Json, store: Store) -> dict[str, list[Json]]:
    config, tasks, totals = _config(old["config"]), old.get("tasks", {}), old.get("totals", {})
    earlier = takewhile(old.__contains__, (f"funnel {number}" for number in count(1)))
    funnels = [old[name] for name in (*earlier, "funnel") if name in old]
    if "failed" in totals.get("outcomes", ()):
        lost = store.rows("SELECT id FROM children WHERE outcome = 'failed'")
        totals["failures"] = {number: _LOST for (number,) in lost}
    origins = {name: task["origin"] for name, task in tasks.items()}
    return {
        "run": [{"config": config, "origins": origins}],
        "tasks": [
            t
            | {"tensors": list(map(Tensor.of_shape, t["tensors"])), "has_layouts": False}
            | {"version": t["jax"]}
            for t in tasks.values()
        ],
        "search": [_search(old)] if "validates" in old else [],
        "totals": [totals],
        "races": [],
        "selections": [_selection(old, config)] if "selection" in old else [],
        "funnels": [_funnel(each, number) for number, each in enumerate(funnels, 1)],
        "comparisons": [
            each | {"rung": rung}
            for each in old.get("comparisons", [])
            if (rung := _rung(each["rung"]))
        ],
        "sweeps": old.get("sweeps", []),
    }


def _config(config: Json) -> Json:
    """With the keys that came later, at what its release did."""
    search = config["search"] = _LATER_KEYS | config["search"]
    # A user cannot rename an op of their own in a stored config, once the language takes its name.
    for name in OPS.keys() & re.findall(r"def\s+(\w+)", search["custom_ops"]):
        search["custom_ops"] = re.sub(rf"\b{name}\b", f"own_{name}", search["custom_ops"])
        search["exclude_ops"] = [f"own_{x}" if x == name else x for x in search["exclude_ops"]]
    config["funnel"] = {"tune_betas": False} | config["funnel"]
    config["programs"] = {name: str(restore(text)) for name, text in config["programs"].items()}
    return config


def _search(old: Json) -> Json:
    ground = old.get("groundwork", {"stages": [], "starts": []})
    terms = [
        each
        | {"steps": old["tasks"][each["task"]]["steps"]}
        | {"baseline": {"losses": {0: [each["baseline"]], -1: [each["baseline"] + each["unit"]]}}}
        for each in ground["stages"]
    ]
    kept = {name: old[name] for name in ("validates", "versions", "references") if name in old}
    return kept | {"terms": terms, "starts": ground["starts"]}


def _selection(old: Json, config: Json) -> Json:
    selection, simplifications = old["selection"], old.get("simplifications", {})
    for step in (step for each in simplifications.values() for step in each["steps"]):
        step["effect"] = step["effect"] and step["effect"] | {"of_loss": True}
    line = [each for each in selection["transfers"] if each["champion"]]
    peak = max(line, key=lambda each: each["gain"], default=None)
    parted = peak and peak["gain"] - line[-1]["gain"] > max(0.003, 3.3 * selection.get("noise", 0))
    more = {"settings": config["finalists"], "simplifications": simplifications, "of_loss": True}
    return {**selection, **more, "parted_at": peak if parted else None}


def _funnel(old: Json, number: int) -> Json:
    rungs = list(takewhile(bool, map(_rung, old["rungs"])))
    roles = {each["name"]: each["role"] for each in old["contestants"]}
    margin = old["config"]["funnel"]["margin"]
    ran = {s["name"]: (rung, s) for rung in rungs for s in rung["standings"]}
    ran = {name: ran[name] for name, role in roles.items() if role == "candidate" and name in ran}

    def merit(name: str) -> tuple[int, bool, int, float]:
        found = (s["effect"] for rung in rungs for s in rung["standings"] if s["name"] == name)
        rung, own = ran[name]
        rivals = [standing for reached, standing in ran.values() if reached is rung]
        pairs = (pair for each in rivals for pair in zip(_losses(own), _losses(each), strict=True))
        duels = sum(a < b and not math.isclose(a, b, rel_tol=margin) for a, b in pairs)
        won = sum(each["verdict"] == "better" for each in found)
        return won, own["effect"]["verdict"] != "worse", duels, own["effect"]["gain"]

    new = {"config": _config(old["config"]), "entrants": old["contestants"], "rungs": rungs}
    ranking = sorted(ran, key=merit, reverse=True)
    return old | new | {"number": number, "turn": number, "ranking": ranking}


def _rung(rung: Json) -> Json:
    """Without the verdicts that rested on a lost run, and so empty if it was one of AdamW's."""
    lost = {}
    for standing in rung["standings"]:
        standing["effect"]["of_loss"], standing["scores"] = True, standing.pop("showings")
        for score in standing["scores"]:
            score["setting"]["decay"] = score["setting"].pop("shrink")
            if any(result["status"] == "failed" for result in score["results"]):
                lost[standing["name"]] = _LOST
    kept = [each for each in rung["standings"] if each["name"] not in lost]
    return (
        {} if rung["standings"][0]["name"] in lost else rung | {"standings": kept, "failures": lost}
    )


def _losses(standing: Json) -> list[float]:
    return [fmean(each["loss"] for each in score["results"]) for score in standing["scores"]]
