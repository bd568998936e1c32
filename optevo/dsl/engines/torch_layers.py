"""The optimizer of a rule that depends on what each tensor is. Exported files copy this."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch

from optevo.dsl.engines.torch_optimizer import RuleOptimizer
from optevo.dsl.layouts.modules import models_behind, settled_for
from optevo.dsl.tensors import Tensor


class LayerOptimizer(RuleOptimizer):
    """Shows the rule each layer as a matrix of inputs by outputs, however PyTorch stores it."""

    BY_LAYER = True
    NEEDS: ClassVar[Mapping[str, Sequence[str]]]
    """For each role, the doubts about a tensor that would change its update."""
    ORDERED: ClassVar[bool] = True
    """Whether the order of a layer's numbers matters to the rule."""

    def __init__(self, params: Any, defaults: dict[str, Any], model: Any, overrides: Any) -> None:
        if isinstance(params, torch.nn.Module):
            model, params = params if model is None else model, params.parameters()
        self.evidence = model, models_behind(params), overrides
        self.tensors: dict[Any, Tensor] = {}
        super().__init__(params, defaults)
        self.tensors = settled_for(self.param_groups, *self.evidence, self.NEEDS)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        model, sources, overrides = self.evidence
        sources = list(dict.fromkeys(sources + models_behind(param_group)))
        super().add_param_group(param_group)
        if self.tensors:
            try:
                found = settled_for(self.param_groups, model, sources, overrides, self.NEEDS)
            except ValueError:
                self.param_groups.pop()
                raise
            # The tensors that already have state stay what they were taken for.
            self.evidence, self.tensors = (model, sources, overrides), found | self.tensors

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "evidence": self.evidence, "tensors": self.tensors}

    def _role(self, p: Any) -> str:
        return self.tensors[p].role

    def _layers(self, p: Any, x: Any) -> tuple[Any, dict[str, Any]]:
        tensor = self.tensors[p]
        if self._is_as_stored(tensor):
            return x, {"": x}
        if x.ndim == 2 and tensor.inputs == (1,) and not tensor.view:
            x = x.T
            return x, {"": x}
        x = tensor.to_canonical(torch, x)
        if not tensor.stack:
            return x, {"": x}
        x = x.reshape(-1, *tensor.layer)
        return x, {f".{index}": layer for index, layer in enumerate(x)}

    def _put_back(self, p: Any, whole: Any) -> None:
        tensor = self.tensors[p]
        p.copy_(whole if self._is_as_stored(tensor) else tensor.from_canonical(torch, whole))

    def _is_as_stored(self, tensor: Tensor) -> bool:
        axes = tensor.inputs + tensor.outputs
        if tensor.view or len(axes) < len(tensor.shape):
            return False
        return not self.ORDERED or axes in ((), (0,)) or (tensor.inputs, axes) == ((0,), (0, 1))
