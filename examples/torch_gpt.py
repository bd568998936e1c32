"""A small GPT in PyTorch, from choosing its optimizer to training with the one that was found.

    python examples/torch_gpt.py [FOLDER]

It compares four optimizers, searches for a better one, exports that, trains with all of them in a
plain loop, and draws FOLDER/curves.png. `examples/torch_gpt.py:task` also works in any command.
"""

import runpy
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import nn
from torch.nn import functional

import optevo

WIDTH, HEADS, CONTEXT, STEPS, BATCH = 48, 3, 32, 300, 16

# The text is the language reference that comes with Python, without its repeated paragraphs.
paragraphs = dict.fromkeys(" ".join(x.split()) for x in "\n".join(topics.values()).split("\n\n"))
tokens = torch.tensor(list(" ".join(paragraphs).encode("ascii", "ignore"))) - 32
cut = len(tokens) * 9 // 10
train = tokens[:cut].unfold(0, CONTEXT + 1, 1)  # A view of every window, which copies nothing.
validation = tokens[cut:].unfold(0, CONTEXT + 1, 4 * CONTEXT)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(2))
        self.attend, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 6 * WIDTH), nn.Linear(3 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.attend(self.norms[0](x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        gate, value = self.up(self.norms[1](x)).chunk(2, 2)
        return x + self.down(functional.silu(gate) * value)


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(96, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(Block(), Block(), nn.RMSNorm(WIDTH))
        self.head = nn.Linear(WIDTH, 96, bias=False)
        self.head.weight = self.tokens.weight
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, x):
        return self.head(self.blocks(self.tokens(x) + self.positions.weight))


def loss(model, windows):
    return functional.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def schedule(count):
    """A warm-up over a tenth of the run, and then a linear decay."""
    return min((count + 1) / (0.1 * STEPS), (STEPS - count) / (0.9 * STEPS))


task = optevo.TorchTask("gpt", GPT, loss, train, validation, STEPS, BATCH, schedule=schedule)


def plain_loop(make):
    """The steps, the seconds of training and the validation loss, at ten points of one run."""
    torch.manual_seed(1)
    model, curve, seconds = GPT(), [], 0.0
    optimizers = made if isinstance(made := make(model), list) else [made]
    schedulers = [torch.optim.lr_scheduler.LambdaLR(each, schedule) for each in optimizers]
    for step in range(1, STEPS + 1):
        began = time.perf_counter()
        model.zero_grad()
        loss(model, train[torch.randint(len(train), (BATCH,))]).backward()
        for each in (*optimizers, *schedulers):
            each.step()
        seconds += time.perf_counter() - began
        if step % (STEPS // 10) == 0:
            with torch.no_grad():
                curve.append((step, seconds, loss(model, validation).item()))
    return curve


def tuned(name, settings):
    if name == "torch.optim:AdamW":
        return lambda model: torch.optim.AdamW(model.parameters(), **settings)
    if name == "torch.optim:Muon":
        return lambda model: optevo.torch_muon(model, **settings)
    return lambda model: optevo.torch_optimizer(name, model, **settings)


def draw(curves, file):
    from matplotlib.figure import Figure

    figure = Figure((9, 3.4), layout="constrained")
    axes = figure.subplots(1, 2, sharey=True)
    for name, curve in curves.items():
        steps, seconds, losses = zip(*curve[1:], strict=True)
        axes[0].plot(steps, losses, label=name)
        axes[1].plot(seconds, losses)
    axes[0].set(xlabel="steps", ylabel="validation loss")
    axes[1].set(xlabel="seconds")
    axes[0].legend(frameon=False)
    figure.savefig(file, dpi=110)


def main(folder):
    rivals = ["torch.optim:AdamW", "torch.optim:Muon", "pride", "lynx"]
    comparison = optevo.compare(rivals, task, out=folder / "compare")
    for each in comparison.standings:
        print(f"{each.name:18} loss {each.scores[0].loss:.4f}, ", end="")
        print(f"speed-up {each.speedup} in steps, {each.time_speedup} in wall time")

    if (searched := folder / "search").exists():
        optevo.resume(searched, tasks=task)
    else:
        short = {"search.warm_start": ["lynx"], "search.seeds": 2, "search.heat": 64}
        optevo.run_search(
            "default", searched, minutes=1.5, tasks=task, overrides=short, funnel=False
        )
    (folder / "rule.py").write_text(optevo.export(f"{searched}:best", "torch"), "utf-8")
    found = runpy.run_path(str(folder / "rule.py"))["Optimizer"]  # Or `from rule import Optimizer`.

    torch.set_num_threads(1)
    makers = {name: tuned(name, comparison.settings(name)) for name in rivals}
    makers["found"] = lambda model: found(model, total_steps=STEPS)
    curves = {name: plain_loop(make) for name, make in makers.items()}
    for name, (*_, (_, seconds, last)) in curves.items():
        print(f"{name:18} loss {last:.4f} after {seconds:.2f} s in a plain loop")
    draw(curves, folder / "curves.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/gpt"))
