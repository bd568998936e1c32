"""A `TorchTask` against a loop written by hand, and the mistakes that users make in one."""

import copy
import math
import random
import subprocess
import sys
import warnings
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import optevo
from optevo.proxy_tasks.flops import training_flops
from optevo.proxy_tasks.named import load_task
from optevo.training.backend import backend_of, train
from optevo.training.contestant import ProgramContestant
from optevo.training.torch_backend.trainer import _repeatable_on_gpu
from optevo.training.trial import Trial
from tests.cases.torch_tasks import accuracy, loss, make, model, task, x, y


def loss_of(given, program="adamw", seed=0):
    return optevo.evaluate([program], given, seed)[0].loss


@pytest.mark.parametrize("contestant", ["adamw", "torch.optim:AdamW"])
def test_a_run_is_the_loop_that_a_user_would_write(contestant):
    def with_statistics():
        return nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(0.2), model())

    whole = make(
        model=with_statistics, batch_size=96, metric=accuracy, schedule=lambda n: 1 - n / 8
    )
    [found] = optevo.evaluate([contestant], whole, seed=3)
    torch.manual_seed(3)
    module = with_statistics()
    decay = 1e-4 if contestant == "adamw" else 0.01
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=decay)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, whole.schedule)
    for _ in range(8):
        optimizer.zero_grad()
        loss(module, whole.train).backward()
        optimizer.step(), scheduler.step()
    expected = [f(module.eval(), whole.validation).item() for f in (loss, accuracy)]
    assert [found.loss, found.metric] == pytest.approx(expected, rel=1e-6)


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 96

    def __getitem__(self, n):
        return x[n] + random.random() / 9 + np.random.rand() / 9 + torch.rand(()) / 9, y[n]


def test_a_seed_repeats_a_run_whatever_is_scored_and_leaves_the_callers_generators():
    given = make(model=lambda: nn.Sequential(nn.Dropout(), model()), train=Noisy(), steps=20)
    before = torch.get_rng_state(), random.getstate(), torch.get_num_threads()
    first = loss_of(given)
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1:] == (random.getstate(), torch.get_num_threads())
    torch.rand(1), random.random(), np.random.rand()
    curved = Trial(ProgramContestant(optevo.load("adamw")), "tiny", 0, 20, points=4)
    assert loss_of(given) == first == train(given, curved).loss != loss_of(given, seed=1)


def test_every_form_of_data_gives_the_same_run():
    rows = TensorDataset(x, y)
    by_name = {"loss": lambda m, batch: loss(m, (batch["x"], batch["y"]))}
    records = [{"x": a, "y": int(b)} for a, b in rows]
    forms = [
        make(train=TensorDataset(x[64:], y[64:])),
        make(train=Subset(rows, range(64, 160)), validation=(x[:32].numpy(), y[:32].numpy())),
        make(train={"x": x[64:], "y": y[64:]}, validation=records[:32], **by_name),
        make(
            train=list(range(64, 160)),
            validation=list(range(32)),
            collate=lambda numbers: (x[numbers], y[numbers]),
        ),
    ]
    assert set(map(loss_of, forms)) == {loss_of(make())}


def test_a_list_of_examples_is_not_taken_for_a_batch():
    examples = list(TensorDataset(x, y))
    assert loss_of(make(train=examples[64:], validation=examples[:32])) == loss_of(make())
    pairs = make(train=list(zip(x[64:], x[64:], strict=True)), validation=(x, x), loss=rebuilding)
    assert loss_of(pairs) == loss_of(replace(pairs, train=(x[64:], x[64:])))


def rebuilding(module, batch):
    return (module(batch[0]) - batch[1][:, :2]).square().mean()


def test_a_batch_without_labels_and_a_padded_encoder_are_no_faults():
    assert math.isfinite(loss_of(make(train=(x, torch.where(torch.arange(160) % 9 > 0, -100, y)))))

    def encoded(module, batch):
        tokens = batch[0].reshape(-1, 3, 2)
        return module(tokens, src_key_padding_mask=(torch.arange(3) > 1).expand(8, 3)).sum()

    layer = partial(nn.TransformerEncoderLayer, 2, 2, 4, batch_first=True)
    given = make(model=lambda: nn.TransformerEncoder(layer(), 1), loss=encoded)
    with warnings.catch_warnings(action="ignore"):
        assert backend_of(given).describe("", "").flops > 0


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.fixed = nn.Embedding(5, 4), nn.Linear(4, 4).requires_grad_(False)
        self.inner, self.out, self.unused = nn.Linear(4, 4), nn.Linear(4, 5), nn.Linear(2, 3)
        self.out.weight = self.table.weight
        BUILT.append((self, copy.deepcopy(self.state_dict())))

    def forward(self, tokens):
        return self.out(self.inner(self.fixed(self.table(tokens))))


BUILT = []


@pytest.mark.parametrize("contestant", ["lynx", "muon", "torch.optim:Muon"])
def test_tied_weights_stay_tied_and_frozen_ones_stay_put(contestant):
    tokens = torch.arange(40) % 5
    given = make(model=Tied, train=(tokens, tokens.roll(1)), validation=(tokens, tokens.roll(1)))
    roles = {each.name: each.role for each in optevo.tensors(given)}
    assert roles["table.weight"] == "embedding" and not {"fixed.weight", "out.weight"} & {*roles}
    assert math.isfinite(loss_of(given, contestant))
    module, start = BUILT[-1]
    moved = {n.split(".")[0] for n, p in module.state_dict().items() if not p.equal(start[n])}
    assert moved == {"table", "inner", "out"} and module.out.weight is module.table.weight


def test_a_hugging_face_model_trains():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=9, n_positions=6, n_embd=8, n_layer=1, n_head=2)
    tokens = {"input_ids": (torch.arange(240) % 7).reshape(40, 6)}
    given = optevo.TorchTask(
        "gpt2",
        lambda: transformers.GPT2LMHeadModel(config),
        lambda module, batch: module(**batch, labels=batch["input_ids"]).loss,
        *(tokens, tokens, 30, 4),
    )
    layers = {each.name.removeprefix("transformer."): each for each in optevo.tensors(given)}
    assert layers["h.0.mlp.c_fc.weight"].layer == (8, 32)
    assert loss_of(given, "lynx") < 0.9 * math.log(9)
    first, again = (backend_of(x).describe("", "") for x in (given, replace(given)))
    assert first == again


def test_evaluation_weights_are_the_ones_that_are_scored():
    still = optevo.parse("def train(w, g, eval_weights, lr=1.0): return g * lr, w * 0")
    assert loss_of(task, still) == pytest.approx(math.log(2))


def test_divergence_is_a_result_even_where_the_loss_raises():
    def picky(module, batch):
        return nn.functional.binary_cross_entropy(
            module(batch[0])[:, 0].sigmoid(), batch[1].float()
        )

    wild = optevo.parse("def train(w, g, lr=1.0): return log(g - g) * lr")
    for given in (task, make(loss=picky)):
        assert optevo.evaluate([wild], given)[0].status == "diverged"
    perplexing = make(metric=lambda module, batch: math.exp(loss(module, batch).item()))
    assert loss_of(perplexing, optevo.load("lion").with_constants(lr=300.0)) == math.inf
    assert (
        optevo.evaluate([optevo.load("shampoo").with_constants(lr=1e30)], task)[0].loss == math.inf
    )


SHARED = model()
SPOILED = x.clone().index_put_((torch.tensor(7), torch.tensor(2)), torch.tensor(math.nan))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": SHARED}, "must be a function that builds a new module"),
        ({"model": lambda: SHARED}, r"test_torch_tasks.py, line \d+: model must build a new"),
        ({"model": lambda: 3}, "must return a torch.nn.Module"),
        ({"model": lambda: model().requires_grad_(False)}, "no weights that require"),
        ({"model": lambda: nn.Linear(5, 2)}, r"torch_tasks.py, line \d+: RuntimeError: .*mat1"),
        ({"loss": lambda m, b: m(b[0])}, r"line \d+: loss must return a scalar .* \(8, 2\)"),
        ({"loss": lambda m, b: loss(m, b).item()}, "returned a float"),
        ({"loss": lambda m, b: loss(m, b).detach()}, "does not depend on the weights"),
        ({"loss": lambda m, b: loss(SHARED, b)}, "must use the module that it is given"),
        ({"metric": lambda m, b: b[1]}, "metric must return a scalar"),
        ({"train": [x, y]}, "put whole tensors in a tuple"),
        ({"train": (x, y[1:])}, r"lengths \[159, 160\]"),
        ({"train": DataLoader(TensorDataset(x, y))}, r"pass its \.dataset"),
        ({"train": (x[:3], y[:3])}, "too few for a batch of 8"),
        ({"validation": None}, "validation must be tensors"),
        ({"train": (SPOILED, y)}, r"train\[0\] is NaN in example 7, at index \[7, 2\]"),
        ({"schedule": "cosin"}, "did you mean 'cosine'"),
        ({"schedule": lambda n: 1 / n}, r"line \d+: ZeroDivisionError"),
        ({"tensors": {"nowhere": "head"}}, "matches none"),
    ],
)
def test_a_mistake_is_named_before_any_training(changes, message):
    with pytest.raises(optevo.InputError, match=f"^task 'tiny': .*{message}"):
        load_task(make(**changes))


@pytest.mark.parametrize("said", ["CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED"])
def test_a_passing_lack_of_memory_is_no_result(said):
    def once(module, batch):
        if errors:
            raise errors.pop()
        return loss(module, batch)

    errors = []
    given = load_task(make(loss=once))
    errors.append(RuntimeError(said))
    with pytest.raises(optevo.MachineError, match="out of memory"):
        loss_of(given)


def test_the_settings_for_a_gpu_leave_all_flags_readable_and_are_undone():
    with ExitStack() as stack:
        _repeatable_on_gpu(stack, strict=True)
        with torch.backends.cudnn.flags(enabled=False):
            assert not torch.backends.cuda.matmul.allow_tf32
        assert not torch.backends.cudnn.allow_tf32 and torch.are_deterministic_algorithms_enabled()
    assert torch.backends.cudnn.allow_tf32 and not torch.are_deterministic_algorithms_enabled()


def test_a_mistake_that_shows_only_in_training_is_no_divergence():
    labels = torch.cat([y[:8], torch.full((152,), 5)])
    with pytest.raises(optevo.InputError, match=r"torch_tasks.py, line \d+: IndexError"):
        loss_of(make(train=(x, labels)))
    masked = make(train=(SPOILED, y), loss=lambda m, b: loss(m, (b[0].nan_to_num(), b[1])))
    assert math.isfinite(loss_of(masked))


@pytest.mark.parametrize(
    ("init", "data"), [(SHARED, x.numpy()), (model, x.numpy()), (lambda key: np.ones(2), (x, y))]
)
def test_pytorch_in_a_jax_task_is_sent_to_torch_task(init, data):
    with pytest.raises(optevo.InputError, match=r"use optevo\.TorchTask"):
        load_task(optevo.Task("mine", init, loss, data, data))


def test_without_pytorch_each_door_says_how_to_install_it(tmp_path):
    (tmp_path / "mine.py").write_text("import torch")
    code = """if 1:
        import sys, optevo
        sys.modules["torch"] = None
        for call in (
            lambda: optevo.evaluate("sgd", "mine.py:task"),
            lambda: optevo.evaluate("sgd", optevo.TorchTask("a", list, max, [], [])),
            lambda: optevo.evaluate("torch.optim:AdamW", "mlp"),
            lambda: optevo.torch_optimizer("sgd", []),
        ):
            try: call()
            except optevo.InputError as error: print(error)
    """
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert said.count("pip install 'optevo[torch]'") == 4


def test_the_facts_notice_what_changes_a_run_and_nothing_else():
    def change(**changes):
        before, after = (backend_of(x).describe("", "") for x in (make(), make(**changes)))
        return after.change_from(before)

    weights = torch.tensor([1.0, 2.0])
    assert change(loss=lambda module, batch: loss(module, batch)) is None
    assert change(validation=(x[1:33], y[1:33])) == "data"
    assert {
        change(loss=lambda m, b: nn.functional.cross_entropy(m(b[0]), b[1], weights)),
        change(model=lambda: nn.Sequential(*model(), nn.Dropout(0.1))),
        change(schedule="linear"),
    } == {"model or loss"}
    products = 2 * 64 * (2 * 6 * 256 + 3 * 256 * 256 + 3 * 256 * 2)
    counted = training_flops(make(model=lambda: model(256), batch_size=64)) / 8
    assert products < counted < 1.05 * products
