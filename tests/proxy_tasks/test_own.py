"""A user's own task: its mistakes, its identity, and the examples and manual that teach it."""

import pickle
import re
from dataclasses import fields, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import optevo
from optevo.errors import InputError
from optevo.proxy_tasks.flops import training_flops
from optevo.proxy_tasks.identity import code_digest, data_digest
from optevo.proxy_tasks.named import load_task
from optevo.proxy_tasks.user_code import pickled
from tests.support.commands import ROOT, command
from tests.support.engines import train_on
from tests.support.tasks import init, loss, tiny

MANUAL = (ROOT / "docs/own-tasks.md").read_text()
MINE = re.search(r"```python\n(.*?)```", MANUAL, re.S)[1]
LOSS = 'jnp.mean((x @ parameters["weights"] - y) ** 2)'
FIELDS = "validation=(x[:256], y[:256])"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my tasks: é" / "mine v1.2.py"


def saved(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return f"{path}:task"


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        (
            LOSS,
            LOSS.replace("jnp.mean", ""),
            15,
            "loss must return a scalar, but returned shape (64,)",
        ),
        (LOSS, f"{LOSS}, 0", 15, "loss must return a scalar, but returned a tuple"),
        (LOSS, "jnp.sum(y > 0)", 15, "but got int32"),
        (LOSS, f"float({LOSS})", 17, "ConcretizationTypeError"),
        (LOSS, "parameters['wieghts']", 17, "KeyError: 'wieghts'"),
        ("(16,)", "(15,)", 17, "TypeError"),
        ("(parameters, batch)", "(parameters, x, y)", 15, "missing 1 required"),
        ("(parameters, batch)", "(parameters, batch, state)", 15, "must return (loss, state)"),
        ("init(key)", "init()", 11, "takes 0 positional"),
        ('{"weights"', '{"layers": 2, "weights"', 11, "init must return floating-point arrays"),
        ('{"weights"', '{"act": jnp.tanh, "weights"', 11, "not a valid JAX type"),
        ("import optevo", "import no_such_package", 5, "ModuleNotFoundError"),
        ("import optevo", "raise SystemExit(0)", 5, "SystemExit"),
        ("import optevo", "import optevo; optevo.load('lino')", 5, "did you mean 'lion'"),
        ("def init(key):", "def init(key)", 11, "SyntaxError"),
        (FIELDS, "validation=x[:256]", 16, "ValueError"),
        (FIELDS, f"{FIELDS}, stpes=3", 20, "stpes"),
        (FIELDS, f"{FIELDS}, metric=lambda p, b: b[1]", 20, "metric must return a scalar"),
        (FIELDS, f"{FIELDS}, schedule=lambda: 1", 20, "takes 0 positional"),
        (FIELDS, f"{FIELDS}, make_batch=lambda data, key, n: data[2]", 20, "IndexError"),
        (FIELDS, f"{FIELDS}, schedule='cosin'", None, "did you mean 'cosine'"),
        (FIELDS, f"{FIELDS}, batch_size=2000", None, "1024 examples, too few for a batch of 2000"),
        (FIELDS, f"{FIELDS}, steps=1e3", None, "steps must be a positive whole number"),
        (FIELDS, f"{FIELDS}, larger=3", None, "larger must be a list of tasks"),
        (FIELDS, f"{FIELDS}, metric='accuracy'", None, "metric must be a function"),
        (FIELDS, "validation=(x[:256], y[:255])", None, "has lengths [255, 256]"),
        (FIELDS, "validation=(x[:0], y[:0])", None, "has lengths [0]"),
        (FIELDS, "validation=[[1.0], [2.0]]", None, "must be NumPy or JAX arrays"),
        (FIELDS, "validation=np.array(['a', 'b'])", None, "must hold numbers"),
        ('"mine", ', "None, ", None, "name must be a line of text"),
        ("task = ", "tsak = ", None, "did you mean 'tsak'"),
        ("task = ", "task = 3; _ = ", None, "expected an optevo.Task or TorchTask, not int"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_mistake_is_reported_with_the_users_line(old, new, line, message, path):
    assert old in MINE
    said = command("eval", "sgd", "--task", saved(path, MINE.replace(old, new))).error()
    assert message in said
    assert not line or f"{path.name}, line {line}" in said


def test_state_that_changes_its_shape_or_type_is_refused():
    for change in (lambda state: state[:1], lambda state: state + 0.5, lambda state: None):
        task = replace(
            tiny,
            init_state=lambda key: jnp.zeros(2, jnp.int32),
            loss=lambda p, batch, state, change=change: (loss(p, batch), change(state)),
        )
        with pytest.raises(InputError, match="shapes and types of init_state's"):
            load_task(task)


def test_a_file_that_is_not_there_is_named(tmp_path):
    assert "there is no file" in command("eval", "sgd", "--task", f"{tmp_path}/a.py:t").error()


def test_the_manuals_task_trains_and_what_it_prints_stays_out_of_the_json(path):
    text = "\ufeff" + MINE.replace("\n", "\r\n") + "print('loaded')"
    result = command("eval", "sgd", "--set", "lr=0.1", "--task", saved(path, text), "--json")
    assert result.json()[0]["loss"] < 1e-6
    assert "loaded" in result.err


def test_the_manual_lists_every_field():
    assert all(f"| `{each.name}` |" in MANUAL for each in fields(optevo.Task))


def test_an_edit_is_seen_at_once_but_comments_and_moves_are_no_change(path):
    def digests(where, text):
        task = load_task(saved(where, text))
        return data_digest(task), code_digest(task)

    data, code = digests(path, MINE)
    renamed = "# Mine.\n" + MINE.replace("parameters", "p")
    assert digests(path.with_name("moved.py"), renamed) == (data, code)
    assert digests(path, MINE.replace("0.1 *", "0.2 *"))[1] != code
    assert digests(path, MINE.replace("rng(0)", "rng(1)"))[0] != data


def weighted(scale, wrap=lambda function: function):
    weights = np.full(3, scale, np.float32)
    return wrap(lambda parameters, batch: (loss(parameters, batch) * weights).sum())


@pytest.mark.parametrize(
    "fields",
    [
        lambda n: {"loss": weighted(n)},
        lambda n: {"loss": weighted(n, jax.jit)},
        lambda n: {"loss": lambda p, batch, training: loss(p, batch) * (1 if training else n)},
        lambda n: {"metric": weighted(n)},
        lambda n: {"init": lambda key: init(jax.random.fold_in(key, n))},
        lambda n: {"schedule": lambda count: n / (1 + count)},
        lambda n: {"schedule": ["linear", "step"][n % 2]},
        lambda n: {"make_batch": lambda data, key, size: jax.tree.map(lambda a: n * a, data)},
    ],
)
def test_any_change_in_what_a_task_computes_changes_its_digest(fields):
    first, again, other = (code_digest(replace(tiny, **fields(n))) for n in (2, 2, 3))
    assert first == again != other


def trained(task, lr):
    """Traced, since one program compiles sooner than the interpreter."""
    return train_on(task, optevo.load("adamw").with_constants(lr=lr), seed=0, traced=True)


def test_the_jax_example_learns_and_has_a_version_ten_times_larger():
    task = load_task(f"{ROOT}/examples/jax_task.py:task")
    assert trained(task, 0.03).metric > 0.9
    assert 8 < training_flops(load_task(task.larger[0])) / training_flops(task) < 13


def test_the_equinox_example_learns_and_can_travel():
    task = load_task(f"{ROOT}/examples/equinox_task.py:task")
    arrived = pickle.loads(pickled(task, "task"))
    assert code_digest(arrived) == code_digest(task)
    assert trained(arrived, 0.02).loss < 0.2 * task.validation[1].var()


def test_the_text_example_learns_from_a_file(tmp_path, monkeypatch):
    spec = f"{ROOT}/examples/text_task.py:task"
    monkeypatch.delenv("TEXT", raising=False)
    assert "set TEXT" in command("eval", "adamw", "--task", spec).error()
    (tmp_path / "a.txt").write_text("the naïve fox jumps over the lazy dog. " * 300, "utf-8")
    monkeypatch.setenv("TEXT", str(tmp_path / "a.txt"))
    assert trained(load_task(spec), 0.02).loss < 0.1
