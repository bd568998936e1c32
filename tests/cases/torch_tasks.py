"""PyTorch tasks and optimizers as a user's file has them."""

import torch
from torch import nn

import optevo

x = torch.linspace(0, 1, 160 * 6).reshape(160, 6).mul(997).sin()
y = (x[:, :3].sum(1) > x[:, 3:].sum(1)).long()


def model(width=8):
    return nn.Sequential(
        nn.Linear(6, width), nn.Tanh(), nn.Linear(width, width), nn.Linear(width, 2)
    )


def loss(module, batch):
    return nn.functional.cross_entropy(module(batch[0]), batch[1])


def accuracy(module, batch):
    return (module(batch[0]).argmax(1) == batch[1]).float().mean()


def make(name="tiny", model=model, loss=loss, **more):
    given = {"train": (x[64:], y[64:]), "validation": (x[:32], y[:32]), "steps": 8, "batch_size": 8}
    return optevo.TorchTask(name, model, loss, **given | more)


task = make(metric=accuracy, test=(x[32:64], y[32:64]), larger=[make("wider", lambda: model(24))])


class Signs(torch.optim.Optimizer):
    def __init__(self, params, lr=0.01, shift=0.5):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                p.sub_(p.grad.sign(), alpha=group["lr"])
