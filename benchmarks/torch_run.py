"""The time of a whole run of a `TorchTask` over that of a plain loop with `torch.optim.AdamW`.

    python -m benchmarks.torch_run

Each of our runs has a program that was never seen before, as in a search. Both sides build the
model, train it under a schedule, and score it.
"""

import time
from itertools import count
from statistics import median

import torch
from torch import nn

import optevo
from examples.torch_gpt import task as gpt

x = torch.randn(4608, 32, generator=torch.Generator().manual_seed(0))
y = x[:, :10].argmax(1)
mlp = optevo.TorchTask(
    "mlp",
    lambda: nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10)),
    lambda model, batch: nn.functional.cross_entropy(model(batch[0]), batch[1]),
    (x[512:], y[512:]),
    (x[:512], y[:512]),
    schedule=lambda n: 1 - n / 300,
)
numbers = count(1)


def plain(task):
    model, is_pair = task.model(), isinstance(task.train, tuple)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, task.schedule)
    for _ in range(task.steps):
        rows = torch.randint(len(task.train[0] if is_pair else task.train), (task.batch_size,))
        optimizer.zero_grad()
        task.loss(model, [x[rows] for x in task.train] if is_pair else task.train[rows]).backward()
        optimizer.step()
        scheduler.step()
    with torch.no_grad():
        task.loss(model.eval(), task.validation).item()


def candidate(task):
    text = str(optevo.load("adamw")).replace(" + eps", f" + {next(numbers)}e-8")
    program = optevo.parse(text)
    return lambda: optevo.evaluate([program], task)


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def main():
    torch.set_num_threads(1)
    for task, turns in ((mlp, 15), (gpt, 3)):
        rows = [
            (
                seconds(lambda task=task: plain(task)),
                seconds(candidate(task)),
                seconds(lambda task=task: optevo.evaluate(["torch.optim:AdamW"], task)),
            )
            for _ in range(1 + turns)
        ][1:]
        ours, theirs = (median(row[n] / row[0] for row in rows) for n in (1, 2))
        print(f"{task.name}: a plain loop takes {median(row[0] for row in rows):.3f} s; ", end="")
        print(f"a new candidate {ours:.2f}x that, and torch.optim:AdamW {theirs:.2f}x")


if __name__ == "__main__":
    main()
