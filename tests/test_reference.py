"""Every public name has a docstring with its arguments and an example, and the examples run."""

import doctest
import inspect
import shutil

import pytest

import optevo
from scripts.api_reference import PAGE, page, public
from tests.support.commands import ROOT

PUBLIC = public()


def test_the_reference_is_made_from_the_docstrings():
    assert PAGE.read_text("utf-8") == page(), "run python -m scripts.api_reference"


@pytest.mark.parametrize("name", PUBLIC)
def test_the_arguments_are_described_and_the_example_runs(name, tmp_path, monkeypatch):
    found = PUBLIC[name]
    text = inspect.getdoc(found)
    if inspect.isfunction(found):
        assert [
            each for each in inspect.signature(found).parameters if f" {each}:" not in text
        ] == []
    shutil.copytree(ROOT / "tests/stored/release-0.4.0/finished", tmp_path / "runs/first")
    monkeypatch.chdir(tmp_path)
    if "report()" not in text:
        monkeypatch.setattr(optevo.Run, "report", lambda run: None)
    names = {"optevo": optevo, found.__name__: found}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert tried and not failed
