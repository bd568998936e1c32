"""What optevo sees in a user's model, and which of its weights to score."""

import sys
from typing import Any

from optevo.dsl.layouts.overrides import Overrides, overridden
from optevo.dsl.layouts.table import Tensors
from optevo.proxy_tasks.task import AnyTask, TorchTask


def tensors(model: Any, overrides: Overrides | None = None) -> Tensors:
    """The role and the layout that optevo infers for each weight tensor. It prints as a table.

    Args:
        model: A task or its name, a PyTorch module, an Equinox or NNX model, or a parameter tree.
        overrides: Corrections by path, as `tensors=` of a `Task` or an optimizer takes them.

    Example:
        >>> import numpy as np
        >>> params = {"embed": np.zeros((50, 8)), "w": np.zeros((3, 8)), "b": np.zeros(3)}
        >>> optevo.tensors(params)
        tensor  shape    role       inputs  outputs  seen as
        b       (3,)     vector             0        3
        embed   (50, 8)  embedding  0       1        50 x 8
        w       (3, 8)   head       1       0        8 x 3
        >>> optevo.tensors(params, {"w": "hidden"})[2].role
        'hidden'
    """
    if isinstance(model, AnyTask | str):
        from optevo.proxy_tasks.named import load_task

        if isinstance(task := load_task(model), TorchTask):
            from optevo.proxy_tasks.torch_model import tensors_of_task

            return Tensors(overridden(tensors_of_task(task), overrides))
        from optevo.proxy_tasks.tensors import tensors_of

        return Tensors(overridden(tensors_of(task), overrides))
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from optevo.dsl.layouts.modules import tensors_of_module

        return tensors_of_module(model, overrides)
    from optevo.dsl.layouts.trees import tensors_of_model

    return tensors_of_model(model, overrides)


def eval_params(state: Any, params: Any) -> Any:
    """The weights to score and to save: the program's `eval_weights`, or else `params`.

    Args:
        state: That of `optevo.optimizer`, or of an optax chain or wrapper that holds one.
        params: The weights that are being trained.

    Example:
        >>> import jax.numpy as jnp
        >>> halfway = optevo.parse('''
        ... def train(w, g, eval_weights, lr=1.0):
        ...     return g * lr, w - g * lr / 2
        ... ''')
        >>> tx, params = optevo.optimizer(halfway), jnp.zeros(1)
        >>> updates, state = tx.update(jnp.ones(1), tx.init(params), params)
        >>> optevo.eval_params(state, params + updates).tolist()
        [-0.5]
    """
    from optevo.dsl.engines.transformation import eval_params

    return eval_params(state, params)
