"""The PyTorch optimizer of a program behaves as those of `torch.optim` do."""

import copy
import pickle

import pytest
import torch
from torch import distributed, nn
from torch._dynamo.testing import CompileCounterWithBackend

import optevo
from tests.support.exports import module

X = torch.linspace(-1, 1, 48).reshape(8, 6).sin()


def model_of(width=5, depth=1):
    torch.manual_seed(0)
    inner = [nn.Linear(width, width) for _ in range(depth)]
    return nn.Sequential(nn.Linear(6, width), nn.Tanh(), *inner, nn.Linear(width, 2))


def trained(make, steps=6, schedule=None, model=None, wrap=lambda step: step):
    model = model or model_of()
    optimizer = make(model)
    scheduler, step = schedule and schedule(optimizer), wrap(optimizer.step)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(X) - 1).square().mean().backward()
        step()
        if scheduler:
            scheduler.step()
    return [p.detach() for p in model.parameters()]


def ours(name, **settings):
    return lambda model: optevo.torch_optimizer(name, model, **settings)


def one_cycle(optimizer):
    return torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=10)


@pytest.mark.parametrize("schedule", [None, one_cycle])
@pytest.mark.parametrize(
    ("name", "reference", "options"),
    [
        ("adamw", torch.optim.AdamW, {"betas": (0.5, 0.9), "weight_decay": 0.1}),
        ("adamw", torch.optim.AdamW, {"maximize": True, "weight_decay": 0.0}),
        ("momentum", torch.optim.SGD, {"momentum": 0.5}),
    ],
)
def test_options_act_as_in_torch_optim_as_keywords_and_in_groups(
    name, reference, options, schedule
):
    expected = trained(lambda m: reference(m.parameters(), 0.01, **options), schedule=schedule)
    make = module(name, "torch")["Optimizer"]
    for each in (
        lambda m: make(m, 0.01, **options),
        lambda m: make([{"params": m.parameters(), **options}], 0.01),
    ):
        torch.testing.assert_close(trained(each, schedule=schedule), expected)


def test_whichever_name_of_a_constant_was_changed_holds():
    first, second = model_of()[0].parameters()
    groups = [{"params": [first], "b1": 0.3}, {"params": [second]}]
    optimizer = optevo.torch_optimizer("adamw", groups, betas=(0.5, 0.6))
    assert [group["betas"] for group in optimizer.param_groups] == [(0.3, 0.6), (0.5, 0.6)]
    optimizer.param_groups[0]["betas"], optimizer.param_groups[1]["b2"] = (0.1, 0.2), 0.7
    optimizer.step()
    assert [(x["b1"], x["b2"]) for x in optimizer.param_groups] == [(0.1, 0.2), (0.5, 0.7)]


@pytest.mark.parametrize("name", ["sgd", "lynx", "muon", "lion"])
def test_one_cycle_works_with_its_defaults(name):
    before, after = trained(ours(name), 0), trained(ours(name), schedule=one_cycle)
    assert not any(map(torch.equal, before, after))


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("adamw", {"lr": -1}, "lr must be at least 0"),
        ("adamw", {"lr": float("nan")}, "finite"),
        ("adamw", {"b1": 1.5}, "below 1"),
        ("adamw", {"betas": (0.9, 1.0)}, "b2 must be"),
        ("adamw", {"betas": 0.9}, "stands for b1 and b2"),
        ("adamw", {"eps": -1}, "eps"),
        ("lynx", {"weight_decay": -0.1}, "weight_decay"),
        ("adamw", {"amsgrad": True}, "no 'amsgrad'"),
        ("adamw", {"momentum": 0.9}, "no 'momentum'"),
        ("lynx", {"betas": (0.9, 0.99)}, "no 'betas'"),
        ("lynx", {"momentum": 0.9}, "no 'momentum'"),
        ("nesterov", {"nesterov": False}, "no 'nesterov'"),
        ("momentum", {"nesterov": True}, "no 'nesterov'"),
    ],
)
def test_a_setting_that_is_invalid_or_would_do_nothing_is_refused(name, options, cause):
    model = model_of()
    optimizer = optevo.torch_optimizer(name, model[0].parameters(), model=model)
    with pytest.raises(ValueError, match=cause):
        optimizer.add_param_group({"params": model[2].parameters(), "name": "mine", **options})
    assert len(optimizer.param_groups) == 1
    with pytest.raises(ValueError):
        optevo.torch_optimizer(name, model, **options)


def test_a_loaded_state_is_the_one_that_the_hooks_leave():
    def doubled(_, saved):
        state = {n: {**each, "m": 2 * each["m"]} for n, each in saved["state"].items()}
        return {**saved, "state": state}

    model, seen = model_of().bfloat16(), []
    optimizer, loaded = (optevo.torch_optimizer("adamw", model) for _ in range(2))
    model(X.bfloat16()).sum().backward()
    optimizer.step()
    loaded.register_load_state_dict_pre_hook(doubled)
    loaded.register_load_state_dict_post_hook(lambda x: seen.extend(x.state.values()))
    loaded.load_state_dict(optimizer.state_dict())
    for state, old in zip(seen, optimizer.state.values(), strict=True):
        assert torch.equal(state["m"], 2 * old["m"]) and state["m"].dtype == torch.float32
    with pytest.raises(ValueError, match="another optimizer"):
        loaded.load_state_dict(torch.optim.AdamW(model.parameters()).state_dict())


@pytest.mark.parametrize("name", ["muon", "lynx", "soap"])
def test_autocast_and_a_gradient_scaler_change_no_bit(name):
    expected = trained(ours(name))
    assert all(map(torch.equal, trained(ours(name), wrap=torch.autocast("cpu")), expected))
    model, scaler = model_of(), torch.amp.GradScaler("cpu")
    optimizer = optevo.torch_optimizer(name, model)
    for factor in (1, 1, torch.inf, 1, 1, 1, 1):  # It skips the step that overflows.
        optimizer.zero_grad()
        scaler.scale((model(X) - 1).square().mean() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert all(map(torch.equal, model.parameters(), expected))


CHOOSING = optevo.parse("""
    def train(w, g, m, s, step, progress, lr=0.01):
        m = where(step % 3 == 1, orthogonalize(clip(g, 0.1)), m * 0.5)
        s = s * 0.5 + 1 / step
        return where(norm(w) > 1, m * s, tanh(g)) * lr * (1 - progress), m, s
""")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("program", ["adamw", "lynx", CHOOSING])
def test_a_compiled_step_is_one_graph_under_a_scheduler(program):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("eager")
    make = ours(program, lr=torch.tensor(0.01), total_steps=10)

    def run(wrap):
        model = nn.Sequential(nn.Linear(6, 2))
        model.load_state_dict({"0.weight": X[:2] / 2, "0.bias": X[0, :2]})
        return trained(make, 9, one_cycle, model, wrap)

    expected = run(lambda step: step)
    torch.testing.assert_close(run(lambda step: torch.compile(step, backend=counter)), expected)
    assert counter.frame_count == 1


@pytest.mark.parametrize("name", ["cub", "lynx", "soap", "adafactor", "lamb"])
def test_layers_in_a_batch_get_what_each_gets_alone(name):
    def alone(model):
        groups = [{"params": [p]} for p in model.parameters()]
        return optevo.torch_optimizer(name, groups, model=model)

    found, expected = (trained(x, 3, model=model_of(depth=5)) for x in (ours(name), alone))
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)


def test_large_layers_take_the_quick_products_and_stay_close():
    rule = optevo.parse(
        "def train(w, g, lr=1.0): return (left_gram(w) @ g + orthogonalize(g)) * lr"
    )
    torch.manual_seed(0)
    layer = nn.Linear(300, 260, bias=False)
    exact = copy.deepcopy(layer).double()
    layer.weight.grad = torch.randn(260, 300) / 50
    exact.weight.grad = layer.weight.grad.double()
    before = exact.weight.detach().clone()
    for each in (layer, exact):
        optevo.torch_optimizer(rule, each).step()
    assert (layer.weight - exact.weight).norm() < 0.03 * (exact.weight - before).norm()


def test_it_can_be_pickled_with_its_model():
    model = model_of()
    optimizer = optevo.torch_optimizer("lynx", model=model)
    trained(lambda _: optimizer, model=model)
    twin, loaded = pickle.loads(pickle.dumps((model, optimizer)))
    found, expected = (
        trained(lambda _: loaded, model=twin),
        trained(lambda _: optimizer, model=model),
    )
    assert all(map(torch.equal, found, expected))


def test_complex_weights_are_refused():
    with pytest.raises(ValueError, match="complex"):
        optevo.torch_optimizer("adamw", nn.Linear(2, 2, dtype=torch.cfloat))


@pytest.fixture
def pretend_group():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    yield
    distributed.destroy_process_group()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("pretend_group")
def test_sharded_and_flattened_weights_are_refused_unless_the_rule_is_element_wise():
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    mesh = distributed.init_device_mesh("cpu", (2,))
    flat = [
        FullyShardedDataParallel(model_of(), device_id=torch.device("cpu"), use_orig_params=x)
        for x in (False, True)
    ]
    clipped = optevo.parse("def train(w, g, lr=0.1): return clip(g, 1) * lr")
    for model in (*(fully_shard(x, mesh=mesh) for x in (model_of(), model_of().bfloat16())), *flat):
        for program in ("muon", "lamb", clipped):
            with pytest.raises(ValueError, match="FSDP"):
                optevo.torch_optimizer(program, model)
        twins = [nn.Parameter(p.detach().clone()) for p in model.parameters()]
        for p in (*model.parameters(), *twins):
            p.grad = p.detach().sin()
        optevo.torch_optimizer("adamw", model, 0.25, weight_decay=0.01).step()
        torch.optim.AdamW(twins, 0.25).step()
        for pair in zip(model.parameters(), twins, strict=True):
            local = (getattr(x, "_local_tensor", x) for x in pair)
            torch.testing.assert_close(*local, atol=0.01, rtol=0)
