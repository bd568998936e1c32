"""Paths against torch.optim, and the pictures of them."""

import json
from dataclasses import replace
from io import BytesIO
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import optevo
from optevo.cli import app
from optevo.errors import InputError
from optevo.report.landscape import SURFACES, descend
from optevo.report.landscape_plot import plot, render

SGD, RMSPROP, ADAM = map(optevo.load, ("sgd", "rmsprop", "adam"))


def run(*arguments):
    return CliRunner().invoke(app, ["landscape", *arguments], catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def rosenbrock():
    """SGD diverges here, and Adam does not."""
    return descend([SGD, ADAM], "rosenbrock", steps=8)


@pytest.mark.parametrize(
    ("function", "point", "value"),
    [
        ("matyas", (1, 2), 0.34),
        ("himmelblau", (0, 0), 170),
        ("rosenbrock", (-1.2, 1), 24.2),
        ("beale", (1, 1), 14.203125),
        ("saddle", (0, 0), 2),
    ],
)
def test_functions_have_their_known_values_and_minima(function, point, value):
    surface = SURFACES[function]
    assert surface.loss(*point) == pytest.approx(value)
    assert all(surface.loss(*each) == pytest.approx(0, abs=1e-9) for each in surface.minima)


def test_the_saddle_is_one():
    hessian = jax.hessian(lambda point: SURFACES["saddle"].loss(*point))(np.zeros(2))
    np.testing.assert_allclose(hessian, [[2, 0], [0, -2]])


# Rates at which no path rattles across a valley, where rounding errors would grow.
@pytest.mark.parametrize(
    ("function", "lr"),
    [
        ("matyas", 0.1),
        ("himmelblau", 0.01),
        ("rosenbrock", 5e-4),
        ("beale", 0.01),
        ("saddle", 0.02),
    ],
)
def test_paths_agree_with_torch_optim(function, lr):
    surface = SURFACES[function]
    paths = descend([SGD, RMSPROP.with_constants(eps=0), ADAM], function, learning_rate=lr).paths
    references = [
        (torch.optim.SGD, {}),
        (torch.optim.RMSprop, {"alpha": 0.9, "eps": 0}),
        (torch.optim.Adam, {}),
    ]
    for path, (reference, settings) in zip(paths, references, strict=True):
        point = torch.tensor(surface.start, dtype=torch.float64, requires_grad=True)
        optimizer, expected = reference([point], lr, **settings), [point.tolist()]
        for _ in range(100):
            optimizer.zero_grad()
            surface.loss(*point).backward()
            optimizer.step()
            expected.append(point.tolist())
        np.testing.assert_allclose(path.points, expected, atol=1e-3, err_msg=path.name)


def test_lbfgs_reaches_the_minimum_and_stays():
    (path,) = descend([], "rosenbrock", lbfgs=True).paths
    assert not path.diverged
    np.testing.assert_allclose(path.points[-1], (1, 1), atol=1e-3)


@pytest.mark.parametrize("update", ["g * lr", "log(w * 0)", "arcsin(w + 5)"])
def test_a_diverged_path_is_marked_and_leaves_the_view_alone(update):
    axes = plot([optevo.parse(f"def train(w, g, lr): return {update}")], "rosenbrock").axes[0]
    assert (axes.get_xlim(), axes.get_ylim()) == ((-2, 2), (-1, 3))
    assert "diverged at step" in axes.get_legend().get_texts()[0].get_text()
    line, head = axes.get_lines()[:2]
    assert head.get_marker() == "X" and np.abs(line.get_xydata()).max() <= 3


def test_the_view_makes_room_for_the_start_and_a_notebook_can_show_it():
    figure = plot([ADAM], "beale", start=(-20, 9), steps=1)
    assert figure.axes[0].get_xlim()[0] < -20 and figure.axes[0].get_ylim()[1] > 9
    assert Image.open(BytesIO(figure._repr_png_())).format == "PNG"


def test_a_gif_has_a_frame_for_each_step(rosenbrock):
    assert Image.open(BytesIO(render(rosenbrock, ".GIF"))).n_frames == 9


def test_an_svg_is_reproducible_and_keeps_names_as_text(rosenbrock):
    named = replace(rosenbrock.paths[0], name="_$\\bad{$ --><script>\x00")
    landscape = replace(rosenbrock, paths=(named,))
    picture = render(landscape, ".svg")
    assert picture == render(landscape, ".svg")
    assert not [each for each in ElementTree.fromstring(picture).iter() if "script" in each.tag]


def test_the_command_writes_a_picture_and_strict_json(tmp_path):
    out = tmp_path / "paths.png"
    options = ["--function", "rosenbrock", "--start", "-1", "2", "--steps", "7", "--out", str(out)]
    sgd, adam = json.loads(run("sgd", "adam", *options, "--json"))["paths"]
    assert (sgd["status"], adam["status"]) == ("diverged", "ok")
    assert adam["points"][0] == [-1, 2] and len(adam["losses"]) == 8
    assert None not in sgd["losses"]
    before = out.read_bytes()
    assert Image.open(BytesIO(before)).format == "PNG"
    with pytest.raises(InputError, match="--force"):
        run("adam", *options)
    assert out.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--function bale", "did you mean 'beale'"),
        ("--out paths.jpg", "must end in .png"),
        ("--steps 0", "steps must be"),
        ("--lr nan", "learning rate must be"),
        ("--start inf 0", "start must be"),
    ],
)
def test_bad_options_are_refused(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        run("sgd", *options.split())
    assert not list(tmp_path.iterdir())
