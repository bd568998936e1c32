"""A rule as a `torch.optim.Optimizer`. Exported files carry a copy of this."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch

from optevo.dsl.engines.torch_batch import Batch
from optevo.dsl.engines.torch_groups import agree, refuse_strays, refuse_unfit
from optevo.dsl.settings import check_settings, check_total_steps, refuse_rate
from optevo.errors import InputError


class Call(NamedTuple):
    """One call of a rule. A row has a layer's weights, its gradient and its slots."""

    rule: Callable[..., Any]
    scalars: list[Any]
    rows: list[list[Any]]


class RuleOptimizer(torch.optim.Optimizer):
    """Hands tensors to a rule in batches. A subclass describes the rule."""

    RULES: ClassVar[Mapping[str, tuple[Callable[..., Any], Sequence[str]]]]
    """For each role, its rule and the slots that it uses."""
    SHAPES: ClassVar[Mapping[str, Callable[..., Any]]] = {}
    """From a layer's shape to a slot's, where they differ."""
    CONSTANTS: ClassVar[Mapping[str, str]]
    """In the rule's order, each with what it may be."""
    CLOCK: ClassVar[Sequence[str]] = ()
    ALIASES: ClassVar[Mapping[str, Sequence[str]]] = {}
    SUMS: ClassVar[int] = 0
    """How often the rule yields its terms of a sum over all tensors."""
    ALONE: ClassVar[bool] = False
    """Whether tensors may disagree on which side of a choice to take."""
    FIXED_RATE: ClassVar[float | None] = None
    """Of a rule that never reads `lr`."""
    BY_LAYER: ClassVar[bool] = False

    def __init__(self, params: Any, defaults: dict[str, Any]) -> None:
        for alias, names in self.ALIASES.items():
            agree(defaults, alias, names)
        defaults.pop("agreed", None)
        super().__init__(
            params.parameters() if isinstance(params, torch.nn.Module) else params, defaults
        )

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        for alias, names in self.ALIASES.items():
            if param_group.keys() & names:  # These outrank the other name in the defaults.
                param_group.setdefault(alias, None)
        super().add_param_group(param_group)
        try:
            check_settings(
                dict(zip(self.CONSTANTS, self._constants(param_group), strict=True)), self.CONSTANTS
            )
            if "progress" in self.CLOCK:
                check_total_steps(param_group["total_steps"])
            for p in param_group["params"]:
                refuse_unfit(p, whole=self.BY_LAYER or bool(self.SUMS))
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        compiling = torch.compiler.is_compiling()
        calls, places, copies = self._gather(compiling)
        self._scatter(run_rules(calls, self.SUMS), places, copies)
        return loss

    @torch.no_grad()
    def eval(self) -> None:
        """Puts any evaluation weights in the model. The state keeps the others, for checkpoints."""
        for p, state in self.state.items():
            if "trained weights" not in state and any(x.startswith("eval_weights") for x in state):
                state["trained weights"] = p.detach().clone()
                whole, layers = self._layers(p, widen(p))
                for suffix, w in layers.items():
                    w.copy_(state["eval_weights" + suffix])
                self._put_back(p, whole)

    @torch.no_grad()
    def train(self) -> None:
        """Puts back the weights that are trained."""
        for p, state in self.state.items():
            if "trained weights" in state:
                p.copy_(state.pop("trained weights"))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As usual, but the state is not rounded to the type of half-precision weights."""
        saved: dict[str, Any] = {}

        def note(_: Any, after_hooks: dict[str, Any]) -> dict[str, Any]:
            if any(self.CONSTANTS.keys() - group.keys() for group in after_hooks["param_groups"]):
                raise InputError("this state was saved by another optimizer")
            saved.update(after_hooks)
            return after_hooks | {"state": {}}

        def restore(_: Any) -> None:
            for group, old in zip(self.param_groups, saved["param_groups"], strict=True):
                for p, index in zip(group["params"], old["params"], strict=True):
                    for name, x in saved["state"].get(index, {}).items():
                        is_slot = name != "step" and torch.is_tensor(x)
                        kept = x.to(p.device, widen(p).dtype, copy=True) if is_slot else x
                        self.state[p][name] = kept

        with (
            self.register_load_state_dict_pre_hook(note),
            self.register_load_state_dict_post_hook(restore, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _constants(self, group: dict[str, Any]) -> list[float]:
        for alias, names in self.ALIASES.items():
            agree(group, alias, names)
        refuse_strays(group, [*self.CONSTANTS, *self.ALIASES, "maximize"])
        if self.FIXED_RATE not in (None, group["lr"]):
            refuse_rate()
        return [float(group[name]) for name in self.CONSTANTS]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _gather(self, compiling: bool) -> tuple[list[Call], list[list[Any]], list[Any]]:
        """The calls, where each row keeps its slots, and the weights that had to be copied."""
        calls: list[Call] = []
        places: list[list[Any]] = []
        copies: list[Any] = []
        for group in self.param_groups:
            constants, filling = self._constants(group), dict[Any, tuple[int, int]]()
            for rule, step, row, place in self._rows(group, copies):
                w = row[0]
                kind = rule, step, w.dtype, w.device, self.BY_LAYER and w.shape
                index, size = filling.get(kind, (-1, 0))
                # On a CPU each pass should find the last one's results still in the cache.
                if index < 0 or self.ALONE or size + w.numel() > (2**17 if w.is_cpu else 2**26):
                    clock = {"step": step}
                    if "progress" in self.CLOCK:
                        clock["progress"] = min((step - 1) / float(group["total_steps"]), 1.0)
                    scalars = [clock[name] for name in self.CLOCK] + constants
                    if compiling:
                        scalars = [torch.tensor(x, dtype=torch.float64) for x in scalars]
                    index, size = len(calls), 0
                    calls.append(Call(rule, scalars, []))
                    places.append([])
                filling[kind] = index, size + w.numel()
                calls[index].rows.append(row)
                places[index].append(place)
        return calls, places, copies

    def _rows(self, group: dict[str, Any], copies: list[Any]) -> Iterator[tuple[Any, ...]]:
        for p in group["params"]:
            if p.grad is None:
                continue
            state, (rule, slots) = self.state[p], self.RULES[self._role(p)]
            if "trained weights" in state:
                raise RuntimeError("the model holds its evaluation weights: call optimizer.train()")
            if self.CLOCK:
                state["step"] = float(state.get("step", 0)) + 1
            g = widen(p.grad.to_dense() if p.grad.is_sparse else p.grad)
            whole, layers = self._layers(p, widen(p))
            _, gradients = self._layers(p, -g if group.get("maximize") else g)
            if whole is not p and (whole.dtype != p.dtype or whole.data_ptr() != p.data_ptr()):
                copies.append((p, whole))
            for suffix, w in layers.items():
                keys = [name + suffix for name in slots]
                if keys and keys[0] not in state:
                    state.update(zip(keys, (self._zeros(name, w) for name in slots), strict=True))
                row = [w, gradients[suffix], *[state[key] for key in keys]]
                yield rule, state.get("step"), row, (state, keys)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _scatter(self, results: Any, places: Any, copies: Any) -> None:
        for slots, rows in zip(results, places, strict=True):
            for index, tensors in enumerate(slots):
                for x, (state, keys) in zip(tensors, rows, strict=True):
                    state[keys[index]] = x
        for p, whole in copies:
            self._put_back(p, whole)

    def _zeros(self, slot: str, w: Any) -> Any:
        return (
            w.new_zeros(self.SHAPES[slot](w.shape)) if slot in self.SHAPES else torch.zeros_like(w)
        )

    def _role(self, p: Any) -> str:
        return "hidden"

    def _layers(self, p: Any, x: Any) -> tuple[Any, dict[str, Any]]:
        """`x` as the rule sees `p`, and a view of each of its layers by the suffix of its slots."""
        return x, {"": x}

    def _put_back(self, p: Any, whole: Any) -> None:
        p.copy_(whole)


def run_rules(calls: Sequence[Call], sums: int) -> list[list[Any]]:
    """Updates the weights, and gives each call's next slots."""
    for kind in ("cpu", *[x.rows[0][0].device.type for x in calls[:1]]):
        if torch.is_autocast_enabled(kind):
            with torch.autocast(kind, enabled=False):
                return run_rules(calls, sums)
    given = [[Batch(list(column)) for column in zip(*x.rows, strict=True)] for x in calls]
    results = [x.rule(*batches, *x.scalars) for x, batches in zip(calls, given, strict=True)]
    if sums:
        results = in_lockstep(results, [batches[0] for batches in given], sums)
    if not torch.compiler.is_compiling():
        return [[slot.tensors for slot in slots] for slots in results]
    # A slot that came back laid out otherwise would need another graph.
    results = [[slot.clone() for slot in slots] for slots in results]
    for slots, batches in zip(results, given, strict=True):
        for new, old in zip(slots, batches[2:], strict=True):
            torch._foreach_copy_(old.tensors, new.tensors)
    return [[] for _ in calls]


def in_lockstep(
    rules: Sequence[Generator[Any, Any, None]], weights: Sequence[Batch], sums: int
) -> Any:
    """Runs every rule to its next yield, sends each the sum, and gives their results."""
    found = [next(rule) for rule in rules]
    for _ in range(sums * bool(rules)):
        terms = [x for batch in found for x in batch.tensors]
        total = torch.stack([x.to(terms[0].device) for x in terms]).sum()
        found = [rule.send(w.filled(total)) for rule, w in zip(rules, weights, strict=True)]
    return found


def widen(x: Any) -> Any:
    """Half precision would lose a slow average altogether, so the rule runs in float32 at least."""
    return x if x.dtype.itemsize > 2 else x.float()
