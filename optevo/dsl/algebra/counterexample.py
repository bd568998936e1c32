"""Looks for weights and gradients on which two programs differ by more than rounding explains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from optevo.dsl.algebra.noise import noisy_runs
from optevo.dsl.algebra.numeric import Array, Scenario, split, updates
from optevo.dsl.algebra.scenarios import long_scenario, short_scenarios
from optevo.dsl.analysis.prune import prune
from optevo.dsl.program import EVAL_WEIGHTS, PROGRESS, STEP, Program, Statement
from optevo.dsl.rewrite import inline_constants, single_assignment

_MARGIN = 8
"""A difference counts if it is this many times what noise moves the two results by."""


@dataclass(frozen=True, eq=False)
class Counterexample:
    """At the last step of `scenario`, the `output` for weight number `element` is `results`."""

    scenario: Scenario
    element: int
    results: tuple[float, float]
    output: str = "update"

    @property
    def step(self) -> int:
        return self.scenario.first_step + len(self.scenario.schedule) - 1

    def as_json(self) -> dict[str, Any]:
        found = {"steps": self._steps(), "element": self.element, "updates": list(self.results)}
        run = {"roles": self.scenario.roles, "total_steps": self.scenario.total_steps or None}
        return found | run | {"output": self.output}

    def lines(self) -> list[str]:
        """One line for each run of equal steps, and then the two updates."""
        roles, total = self.scenario.roles, self.scenario.total_steps
        lines = [f"tensors: {', '.join(roles)}"] * (len(roles) > 1)
        lines += [f"in a run of {total} steps"] * bool(total)
        for given, run in groupby(self._steps(), key=_described):
            first, *rest = (each["step"] for each in run)
            lines.append(f"steps {first}-{rest[-1]}: {given}" if rest else f"step {first}: {given}")
        which = f" of weight {self.element}" * (self.scenario.weights.shape[1] > 1)
        a, b = self.results
        return [*lines, f"at step {self.step} the {self.output}{which} is {a:.8g} against {b:.8g}"]

    def _steps(self) -> list[dict[str, Any]]:
        scenario = self.scenario
        return [
            {
                "step": scenario.first_step + index,
                "schedule": float(schedule),
                "weights": [each.tolist() for each in split(w, scenario.tensors)],
                "gradients": [each.tolist() for each in split(g, scenario.tensors)],
            }
            for index, (w, g, schedule) in enumerate(
                zip(scenario.weights, scenario.gradients, scenario.schedule, strict=True)
            )
        ]


def find_counterexample(
    a: Program, b: Program, *, tolerance: float = 1e-6, long: bool = True, deadline: float = np.inf
) -> Counterexample | None:
    """One on a single weight where that is enough. `tolerance` is a relative difference."""
    for output, programs in outputs(a, b).items():
        pair = [inline_constants(prune(program)) for program in programs]
        for scenario in _scenarios(pair, long):
            if found := _on(replace(scenario, deadline=deadline), pair, tolerance):
                return replace(_on(_alone(found), pair, tolerance) or found, output=output)
    return None


def outputs(a: Program, b: Program) -> dict[str, tuple[Program, Program]]:
    """For each thing in which two rules can differ, programs that give it as their update."""
    if EVAL_WEIGHTS not in a.slots + b.slots:
        return {"update": (a, b)}
    return {"update": (a, b), "evaluation offset": (_offset(a), _offset(b))}


def _offset(program: Program) -> Program:
    """What the weights lose to become those that are scored."""
    if EVAL_WEIGHTS not in program.slots:
        return program
    program = single_assignment(program)
    last = Statement(next(program.fresh_names()), "subtract", (program.weights, program.outputs[1]))
    returns = last.target, *program.returns[1:]
    return replace(program, statements=(*program.statements, last), returns=returns)


def _scenarios(pair: Sequence[Program], long: bool) -> Sequence[Scenario]:
    scenarios, timed = short_scenarios(), any(program.reads(PROGRESS) for program in pair)
    if timed or any(program.slots for program in pair):
        scenarios += (long_scenario(),) * long
    elif any(program.reads(STEP) for program in pair):
        # Without slots a step does not depend on those before it, so any can come first.
        scenarios += tuple(replace(p, first_step=10**n) for n in range(2, 7) for p in scenarios[:2])
    return [replace(each, total_steps=len(each.schedule) * timed) for each in scenarios]


def _on(scenario: Scenario, pair: Sequence[Program], tolerance: float) -> Counterexample | None:
    # A run ends where it overflows or underflows, since neither counts as a difference.
    with np.errstate(over="raise", under="raise", divide="ignore", invalid="ignore"):
        runs = [[updates(program, scenario)] for program in pair]
        if not _differing(runs, tolerance).any():
            return None
        for program, results in zip(pair, runs, strict=True):
            results += noisy_runs(program, scenario)
    for step, element in np.argwhere(_differing(runs, tolerance))[:1].tolist():
        first, second = (float(results[0][step, element]) for results in runs)
        return Counterexample(scenario.part(step + 1), element, (first, second))
    return None


@np.errstate(all="ignore")
def _differing(runs: Sequence[Sequence[Array]], tolerance: float) -> Any:
    """Where the first run of one program is further from the other's than their reruns stray."""
    steps = min(len(run) for results in runs for run in results)
    a, b = (np.stack([run[:steps] for run in results]) for results in runs)
    noise = abs(a - a[0]).max(0) + abs(b - b[0]).max(0)
    apart = abs(a[0] - b[0]) > _MARGIN * noise + tolerance * np.maximum(abs(a[0]), abs(b[0]))
    finite = np.isfinite(a).sum(0), np.isfinite(b).sum(0)
    return apart | (abs(finite[0] - finite[1]) == len(a))


def _alone(found: Counterexample) -> Scenario:
    scenario, one = found.scenario, [found.element]
    w, g = scenario.weights[:, one], scenario.gradients[:, one]
    return replace(scenario, tensors=((1,),), weights=w, gradients=g, special=())


def _described(step: dict[str, Any]) -> str:
    w, g = step["weights"], step["gradients"]
    if len(w) == 1:
        w, g = w[0][0], g[0][0]
    rate = f", lr times {step['schedule']:g}" * (step["schedule"] != 1)
    return f"w = {w}, g = {g}{rate}"
