"""What a `TorchTask` computes and how much, read off the ops that PyTorch runs for it."""

from hashlib import sha256
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as trees
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry
from torch.utils.weak import WeakIdKeyDictionary

from optevo.proxy_tasks.schedules import factors
from optevo.proxy_tasks.task import TorchTask
from optevo.proxy_tasks.torch_data import flattened
from optevo.proxy_tasks.torch_model import first_batch, new_model, seeded, splits_of


class _Recorder(TorchDispatchMode):
    """Digests each op with its operands. A tensor that no op made counts by its contents."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.digest, self.flops, self.count = sha256(), 0, 0
        self._makers = WeakIdKeyDictionary()

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = list(map(self._described, trees.tree_leaves((args, kwargs))))
        result = op(*args, **kwargs or {})
        made = [x for x in trees.tree_leaves(result) if isinstance(x, torch.Tensor)]
        if op.overloadpacket is torch.ops.aten.detach:  # Autograd adds these as it sees fit.
            return result
        self.count += 1
        self.digest.update(f"{op} {operands}".encode())
        for number, tensor in enumerate(made):
            self._makers[_memory(tensor)] = f"{self.count}.{number}"
        if any(x.is_nested for x in made):  # Only an evaluation's shortcut makes them.
            return result
        if formula := flop_registry.get(op.overloadpacket):
            self.flops += formula(*args, **kwargs or {}, out_val=result)
        elif not op.is_view:
            self.flops += sum(x.numel() for x in made)
        return result

    def _described(self, value: Any) -> str:
        if not isinstance(value, torch.Tensor):
            return repr(value) if isinstance(value, int | float | str | torch.dtype) else ""
        if value.is_nested:
            return "nested"
        maker = self._makers.get(_memory(value))
        return f"{maker} {tuple(value.shape)}" if maker else _of_tensor(value)


def _memory(tensor: torch.Tensor) -> object:
    """A parameter is another object than the tensor that it was made of."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def torch_flops(task: TorchTask) -> float:
    """Of all its gradients. Fused layers are taken apart, as PyTorch has no count for them."""
    plain = torch.backends.mkldnn.flags(False, allow_tf32=None)
    with seeded(0), torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), plain:
        model, batch = new_model(task), first_batch(task, splits_of(task)["train"])
        with _Recorder() as recorder:
            task.loss(model, batch).backward()
    return float(recorder.flops * task.steps)


def code_digest(task: TorchTask) -> str:
    """Of what the task computes, not how it is written. It may change with PyTorch's version."""
    splits = splits_of(task)
    for _ in range(2):  # The first pass may fill a model's caches.
        with seeded(0), torch.enable_grad():
            batches = [first_batch(task, splits[name]) for name in ("train", "validation")]
            with _Recorder() as recorder:
                model = new_model(task)
                task.loss(model, batches[0]).backward()
                with torch.no_grad():
                    for function in filter(None, (task.loss, task.metric)):
                        function(model.eval(), batches[1])
    rates = factors(task.schedule, task.steps, min(task.steps, 1000))
    recorder.digest.update(" ".join(f"{rate:.4g}" for rate in rates).encode())
    return str(recorder.digest.hexdigest()[:16])


def data_digest(task: TorchTask) -> str:
    digest = sha256()
    with seeded(0):
        for split in splits_of(task).values():
            digest.update(f"{split.name} {split.examples}".encode())
            for leaf in (x for rows in split.sample() for x in flattened(split.take(rows))[0]):
                is_text = isinstance(leaf, int | float | str)
                text = _of_tensor(leaf) if isinstance(leaf, torch.Tensor) else str(leaf) * is_text
                digest.update(text.encode())
    return digest.hexdigest()[:16]


def _of_tensor(tensor: torch.Tensor) -> str:
    flat = tensor.detach().to_dense().cpu().contiguous().reshape(-1)
    contents = sha256(flat.clone().view(torch.uint8).numpy().tobytes()).hexdigest()
    return f"{tensor.dtype} {tuple(tensor.shape)} {contents}"
