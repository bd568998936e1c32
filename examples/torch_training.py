"""Export a program and train a small PyTorch model with it.

    python examples/torch_training.py [PROGRAM]

In your own project, run `optevo export PROGRAM --to torch --out rule.py` once and write
`from rule import Optimizer`. That file does not need optevo.
"""

import runpy
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

import optevo

STEPS, DIGITS = 300, 10

with tempfile.TemporaryDirectory() as folder:
    file = Path(folder, "rule.py")
    file.write_bytes(optevo.export(sys.argv[1] if sys.argv[1:] else "cub", "torch").encode())
    Optimizer = runpy.run_path(str(file))["Optimizer"]

# The task is to add two digits, modulo ten.
torch.manual_seed(0)
pairs = torch.cartesian_prod(torch.arange(DIGITS), torch.arange(DIGITS))
sums = pairs.sum(1) % DIGITS
model = nn.Sequential(
    nn.Embedding(DIGITS, 16), nn.Flatten(), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, DIGITS)
)

# The model's layers tell the rule what each tensor is, such as an embedding or the head.
optimizer = Optimizer(model, weight_decay=0.01, total_steps=STEPS)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

for step in range(STEPS):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(pairs), sums)
    loss.backward()
    optimizer.step()
    scheduler.step()
    if step % 100 == 0 or step == STEPS - 1:
        print(f"step {step:3}  training loss {loss.item():.4f}")

optimizer.eval()  # A rule such as schedule_free_adamw scores other weights than it trains.
print(f"evaluation loss {nn.functional.cross_entropy(model(pairs), sums).item():.4f}")
