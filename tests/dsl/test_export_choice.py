"""`where`, `progress` and evaluation weights, in `optevo.optimizer` and in both exported files."""

import copy
import io
import random
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import optevo
from tests.support.exports import EVERY_ROLE, assert_agrees, module
from tests.support.programs import case, rule

CONDITIONS = (
    *("step % 3 == 1", "step % 2", "progress < 0.02", "c", "s > 1.7", "is_matrix(w)"),
    *("is_head(w)", "is_embedding(w) + is_head(w)", "rows(w) > 3", "norm(w) > 1.1", "g > 0.01"),
)
FORMS = (
    *("{} * 0.5 + {} * 0.25", "tanh({})", "row_mean({})", "column_mean({})", "clip({}, 0.5)"),
    *("rms({})", "f @ ({} + g) * 0.1", "tanh(dot({}, g))", *["where(?, {}, {})"] * 6),
)


def choosing_program(seed):
    """Nested choices on every kind of condition, between values of every type."""
    rng, names = random.Random(seed), ["g", "g", "w", "a", "b", "0.25"]
    conditions = rng.sample(CONDITIONS, 3)

    def value(depth):
        if not depth or rng.random() < 0.15:
            return rng.choice(names)
        form = rng.choice(FORMS).replace("?", rng.choice(conditions))
        return f"({form.format(value(depth - 1), value(depth - 1))})"

    lines = [f"f = where({rng.choice(CONDITIONS[:-1])}, f * 0.5 + left_gram(g), f)"]
    for name in ("x", "a", "y", "b"):
        lines.append(f"{name} = {value(2)}")
        names.append(name)
    lines.append(f"return ({value(3)} + g) * lr, a, b, f, s * 0.5 + 1, {value(1)}")
    signature = "w, g, a, b, f, s, eval_weights, step, progress, lr=0.1, *, c=1.0"
    return optevo.parse("\n    ".join([f"@as_written\ndef train({signature}):", *lines]))


@pytest.mark.parametrize("seed", range(8))
def test_random_choices_agree_with_the_engine(seed):
    assert_agrees(choosing_program(seed), shapes=EVERY_ROLE, steps=7, tolerance=1e-4)


def in_optax(program):
    """`optevo.optimizer` and the exported one, each with its `eval_params`."""
    file = module(program, "optax")
    ours = partial(optevo.optimizer, program), optevo.eval_params
    return ours, (file["optimizer"], file["eval_params"])


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))


def step(model, optimizer):
    optimizer.zero_grad()
    model(torch.arange(7)).square().mean().backward()
    optimizer.step()


PARAMS = {"embed": jnp.ones((7, 4)), "w1": jnp.ones((4, 5)), "head": jnp.ones((5, 3))}


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__)
        return function(*args, **kwargs or {})


SOMETIMES = optevo.parse("""
    def train(w, g, kept, v, step, lr=0.1):
        kept = where(step % 3 == 1, sin(g), kept)
        v = interp(g * g, v, 0.9)
        return where(is_head(w), kept, g / (v + 1)) * lr, kept, v
""")


def test_torch_works_only_on_the_steps_and_the_tensors_that_need_it():
    model, counts = mlp(), []
    optimizer = module(SOMETIMES, "torch")["Optimizer"](model)
    for _ in range(5):
        with Calls() as calls:
            step(model, optimizer)
        counts.append((calls.names.count("sin"), calls.names.count("clone")))
    assert counts == [(1, 0), (0, 0), (0, 0), (1, 0), (0, 0)]
    held = [sorted(optimizer.state[p].keys() - {"step"}) for p in model.parameters()]
    assert held == [["v"], ["v"], ["v"], ["kept"], ["v"]]


def test_optax_works_only_on_the_steps_and_the_tensors_that_need_it():
    for make, _ in in_optax(SOMETIMES):
        state = make().init(PARAMS)
        sizes = jax.tree.map(jnp.size, state.slots)
        assert sizes["kept"] == {"embed": 0, "w1": 0, "head": 15}
        assert sizes["v"] == {"embed": 28, "w1": 20, "head": 0}
        jaxpr = jax.make_jaxpr(make().update)(PARAMS, state, PARAMS)
        outermost = [each.primitive.name for each in jaxpr.eqns]
        assert str(jaxpr).count(" sin ") == 1 and "sin" not in outermost and "cond" in outermost


def test_progress_runs_from_zero_meets_round_thresholds_and_stops_at_one():
    program = rule("g * lr * (progress + 10 * (progress < 0.1))", "progress, lr=1.0")
    expected = [min(n / 50, 1) + 10 * (n < 5) for n in range(53)]
    for make, _ in in_optax(program):
        tx, one = make(total_steps=50), jnp.ones(1)
        _, updates = jax.lax.scan(lambda s, _: tx.update(one, s)[::-1], tx.init(one), length=53)  # noqa: B023
        np.testing.assert_allclose(-updates[:, 0], expected, rtol=1e-6)
    param = torch.zeros(1, dtype=torch.float64)
    param.grad = torch.ones_like(param)
    optimizer = module(program, "torch")["Optimizer"]([param], total_steps=50)
    for wanted in np.cumsum(expected):
        optimizer.step()
        assert -param.item() == pytest.approx(wanted)


@pytest.mark.parametrize("given", [{}, {"total_steps": 0}, {"total_steps": "9"}])
def test_a_rule_that_reads_progress_needs_total_steps(given):
    program = rule("g * lr * progress", "progress, lr")
    makers = [make for make, _ in in_optax(program)]
    for make in (*makers, partial(module(program, "torch")["Optimizer"], mlp())):
        with pytest.raises(ValueError, match="total_steps"):
            make(**given)


def test_total_steps_can_be_injected_or_be_the_programs_own_constant():
    program = rule("g * lr * (progress + total_steps)", "progress, lr=1.0, *, total_steps=2")
    for make, _ in in_optax(program):
        tx = optax.inject_hyperparams(lambda total_steps: make(total_steps=total_steps))(4)  # noqa: B023
        one = jnp.ones(1)
        assert jax.jit(tx.update)(one, tx.update(one, tx.init(one))[1])[0] == -4.25


def test_a_rate_that_would_do_nothing_is_refused():
    program, model = case("no-rate"), mlp()
    make = module(program, "torch")["Optimizer"]
    for each in (*(make for make, _ in in_optax(program)), partial(make, model)):
        with pytest.raises(ValueError, match="never reads lr"):
            each(0)
    optimizer = make(model)
    step(model, optimizer)
    torch.optim.lr_scheduler.ConstantLR(optimizer, 0.5)
    with pytest.raises(ValueError, match="never reads lr"):
        step(model, optimizer)


def test_eval_params_is_that_of_optax_in_a_chain_and_under_a_mask():
    def train(inner):
        mask = {"embed": False, "w1": True, "head": True}
        tx = optax.chain(optax.clip(0.05), optax.masked(inner, mask))
        params, state = PARAMS, tx.init(PARAMS)
        update = jax.jit(tx.update)
        for _ in range(6):
            updates, state = update(jax.tree.map(jnp.sin, params), state, params)
            params = optax.apply_updates(params, updates)
        return state, params

    state, params = train(optax.contrib.schedule_free_adamw(0.1))
    trained = {**params, "embed": optax.MaskedNode()}
    expected = optax.contrib.schedule_free_eval_params(state[1].inner_state, trained)
    for make, scored in in_optax(optevo.load("schedule_free_adamw")):
        assert scored(make().init(PARAMS), PARAMS)["w1"].tolist() == PARAMS["w1"].tolist()
        found = scored(*train(make(0.1)))
        np.testing.assert_allclose(found["w1"], expected["w1"], rtol=1e-5)
        assert not np.allclose(found["w1"], params["w1"], rtol=1e-3)
        assert found["embed"].tolist() == params["embed"].tolist()
        with pytest.raises(ValueError, match=r"eval_params\(state, params\)"):
            scored(params, state)


AVERAGED = optevo.parse("""
    def train(w, g, eval_weights, step, lr=0.1):
        update = orthogonalize(g) * lr
        return update, interp(w - update, eval_weights, 1 - 1 / step)
""")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("program", ["schedule_free_adamw", AVERAGED])
@pytest.mark.parametrize("saved_in_eval", [False, True])
def test_torch_goes_on_exactly_from_a_checkpoint_in_either_mode(program, dtype, saved_in_eval):
    make = module(program, "torch")["Optimizer"]
    model, resumed = mlp().to(dtype), mlp().to(dtype)
    optimizer, loaded = make(model, 0.1), make(resumed)
    optimizer.eval(), optimizer.train()
    for _ in range(3):
        step(model, optimizer)
    undisturbed = copy.deepcopy((model, optimizer))
    optimizer.eval(), optimizer.eval()
    assert not torch.equal(model[1].weight, undisturbed[0][1].weight)
    with pytest.raises(RuntimeError, match=r"train\(\)"):
        optimizer.step()
    if not saved_in_eval:
        optimizer.train()
    torch.save([model.state_dict(), optimizer.state_dict()], file := io.BytesIO())
    weights, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    resumed.load_state_dict(weights), loaded.load_state_dict(state)
    loaded.train()
    for pair in (undisturbed, (resumed, loaded)):
        step(*pair)
        pair[1].eval()
    assert all(map(torch.equal, resumed.parameters(), undisturbed[0].parameters()))
