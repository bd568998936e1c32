"""Programs as people save and type them, and text that is no program."""

import random
import re
import textwrap

import pytest

from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.library import BUILT_IN, built_in, load_program
from optevo.dsl.parsing.parser import parse
from optevo.dsl.printer import source
from optevo.errors import InputError
from tests.support.programs import CASES, rule

PLAIN = """\
def train(w, g, m, lr=0.001, *, beta=0.9):
    m = interp(g, m, beta)
    m = m * 0.5
    update = sign(m) * lr
    return update, m
"""
SIGNATURE = "(w, g, m, lr=0.001, *, beta=0.9)"
VARIANTS = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + PLAIN,
    "tabs": PLAIN.replace("    ", "\t"),
    "no last newline": PLAIN.rstrip(),
    "blank lines and trailing spaces": PLAIN.replace("\n", "  \n \n") + "  ",
    "indented paste": textwrap.indent(PLAIN, "      "),
    "all at once": "\ufeff\r\n# é\r\n" + textwrap.indent(PLAIN, "\t").replace("\n", "\r\n"),
    "comments": "# Größe, 学习率\n" + PLAIN.replace("\n", "  # naïve\n"),
    "docstrings": '"""Mine."""\n' + PLAIN.replace(":\n", ':\n    """Uses $\\sqrt{é}$.\n\nOK."""\n'),
    "annotations": PLAIN.replace(
        SIGNATURE, "(w: Tree, g: 'Tree', m: jax.Array, lr: float = 0.001, *, beta=0.9) -> tuple"
    ).replace("update =", "update: Tree ="),
    "other numerals": PLAIN.replace("0.001", "1E-3").replace("0.9", ".9").replace("0.5", "+5_0e-2"),
    "augmented assignment": PLAIN.replace("m = m * 0.5", "m *= 0.5"),
    "brackets and line breaks": PLAIN.replace(", ", ",\n        ").replace(
        "update,\n        m", "(update,\n m,)"
    ),
    "semicolons": PLAIN.replace("\n    m = m *", "; m = m *"),
    "another name and order": PLAIN.replace(
        f"train{SIGNATURE}", "mine(w, g, lr=0.001, m=0, step=1, *, beta=0.9)"
    ),
    "look-alike letters": PLAIN.replace("sign(m)", "\uff53ign(\U0001d45a)"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_reads_a_program_however_it_was_saved(name, tmp_path):
    path = tmp_path / "my rulé.opt"
    path.write_bytes(VARIANTS[name].encode())
    assert parse(VARIANTS[name]) == load_program(str(path)) == parse(PLAIN)


@pytest.mark.parametrize("name", ["β", "größe", "sign", "max", "t1", "t2", "match", "train", "_"])
def test_any_name_can_be_a_variable(name):
    for old in ("m", "update", "beta"):
        program = parse(re.sub(rf"\b{old}\b", name, PLAIN))
        assert fingerprint(program) == fingerprint(parse(PLAIN))
        assert parse(str(program)) == program


def test_a_long_sum_is_not_nested():
    program = rule(" + ".join(["g"] * 1500))
    assert fingerprint(program) == fingerprint(parse(source(program)))
    assert fingerprint(program) == fingerprint(rule("1500 * g"))
    assert fingerprint(rule("g - w * 2 - g / 4 / 2")) == fingerprint(rule("0.875 * g - 2 * w"))


def test_the_summary_is_one_printable_line():
    text = 'def train(w, g):\n    """Café\\x1b\\ud800.\n    More."""\n    return g'
    assert parse(text).summary == "Café."


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("interp", "intrep", "line 2: unknown op 'intrep'; did you mean 'interp'?"),
        ("sign", "Sign", "line 4: unknown op 'Sign'; did you mean 'sign'?"),
        ("return update", "return updat", "line 5: unknown variable 'updat'; did you mean 'upd"),
        ("(m)", "(m, g)", "line 4: sign takes 1 positional arguments: sign(x)"),
        ("m, beta)", "m, a=beta)", "line 2: interp takes 3 positional"),
        ("m * 0.5", "m // 2", "line 3: the only operators are"),
        ("m * 0.5", "m * step", "line 3: add 'step' to the function's parameters"),
        ("0.5", "True", "line 3: only real numbers"),
        ("0.5", "1e39", "line 3: this number is too large"),
        ("0.5", "0x" + "f" * 5000, "line 3: this number is too large"),
        ("0.5", "0,5", "line 3: only variables, numbers"),
        ("m = m * 0.5", "m = g = w", "line 3: assign one value to one plain variable"),
        ("m = m * 0.5", "del g", "line 3: only assignments"),
        ("m = m * 0.5", "return g, m", "line 3: 'return' must be the last"),
        ("m = m * 0.5", "\uff49f = g", "line 3: a name here reads as the keyword 'if'"),
        ("update, m", "update", "line 5: return the update and then each state slot"),
        ("return update, m", "pass", "line 5: the function must end by returning the update"),
        ("m, lr", "m=0.1, lr", "line 1: a slot starts at zero, so add the start of 'm'"),
        ("beta=0.9", "beta", "line 1: 'beta' needs a plain number"),
        ("beta=0.9", "beta=0.9, step=0.1", "line 1: 'step' counts the updates"),
        ("beta=0.9", "m=0.9", "line 1: two parameters have the same name"),
        ("beta=0.9", "beta=0.9, **rest", "line 1: *args and **kwargs"),
        ("w, g, m, ", "w, ", "line 1: the first two parameters"),
        ("def", "print(1)\ndef", "line 1: only imports and constants may stand outside"),
        ("update, m", "update, m\ntrain()", "line 6: nothing may follow the function"),
    ],
    ids=lambda text: text[:20],
)
@pytest.mark.parametrize("indent", ["", "  "])
def test_a_mistake_is_named_with_its_line(old, new, message, indent):
    with pytest.raises(InputError, match=re.escape(f"mine.opt, {message}")):
        parse(textwrap.indent(PLAIN.replace(old, new, 1), indent), "mine.opt")


def returning(expression):
    return f"def train(w, g):\n    return {expression}"


REFUSED = {
    "empty": ("", "no program here"),
    "characters": (PLAIN + "#" * 200_000, "limit of 200,000 characters"),
    "statements": (PLAIN.replace("    m = m * 0.5\n", "    m = g\n" * 2001), "limit of 2,000"),
    "slots": (f"def f(w, g, {', '.join(f's{n}' for n in range(65))}): pass", "limit of 64"),
    "name": (returning("x" * 101), "limit of 100 characters"),
    "calls": (returning("sin(" * 101 + "g" + ")" * 101), "limit of 100"),
    "brackets": (returning("(" * 50_000 + "g" + ")" * 50_000), "nested"),
    "signs": (returning("-" * 100_000 + "g"), "nested"),
    "powers": (returning("g" + "**g" * 50_000), "nested"),
    "sum": (returning("g" + "+g" * 90_000), "too long|limit of 2,000"),
    "digits": (returning("9" * 100_000), "limit"),
    "nul": (PLAIN + "\0", "null bytes"),
    "surrogate": (PLAIN + "# \ud800", "surrogates"),
    "else": (textwrap.indent(PLAIN, " ") + "else:\n x = 1", "nothing may follow"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    text, message = REFUSED[name]
    with pytest.raises(InputError, match=message):
        parse(text)


def test_files_that_are_no_program(tmp_path):
    (tmp_path / "wide.opt").write_text(PLAIN, "utf-16")
    for spec, message in [
        ("adamv", "did you mean 'adam"),
        ("a" * 5000, "unknown program"),
        ("~no-such-user/a.opt", "No such file"),
        (tmp_path, "directory"),
        (tmp_path / "wide.opt", "save it as UTF-8"),
    ]:
        with pytest.raises(InputError, match=message):
            load_program(str(spec))


def test_fuzz_gives_a_program_or_an_input_error_and_runs_nothing(tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    pieces = [trap, f": {trap}", f"\n@{trap}\n", "\0", "\ud800", "\ufeff", "\f", "\r", "\n", "\t"]
    pieces += ["\n    ", "\uff2eone", "\uff49f", "9" * 400, "1e999", "1j", "...", "'", '"""', "\\"]
    pieces += [*"()[]{}*/+-=,:;.#@0 ", "**", ":=", "lambda", "return", "def", "f'{g}'", "*g"]
    pieces += ["t1", "lr", "step", "w", "g", "m", "0.0", "sign", "left_gram", "norm", "get_e"]
    rng, parsed = random.Random(0), 0
    texts = [*VARIANTS.values(), *(source(built_in(name)) for name in BUILT_IN)]
    texts += re.split("(?m)^===.*\n", (CASES / "pasted.txt").read_text("utf-8"))[1::2]
    for _ in range(4000):
        tokens = re.findall(r"\w+|\s+|.", rng.choice(texts))
        for _ in range(rng.choice([1, 1, 2, 4])):
            at = rng.randrange(len(tokens))
            tokens[at : at + rng.randrange(2)] = [rng.choice(rng.choice([pieces, tokens, [""]]))]
        try:
            program = parse("".join(tokens))
        except InputError:
            continue
        parsed += 1
        assert parse(str(program)) == program
        assert fingerprint(parse(source(program))) == fingerprint(program)
    assert parsed > 200
    assert not list(tmp_path.iterdir())
