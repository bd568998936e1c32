"""The two ways to write a formula: Unicode text, and LaTeX that matplotlib can also draw."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass

from optevo.dsl.program import LR, WEIGHT_DECAY

# fmt: off
_GREEK = {
    "alpha": "α", "beta": "β", "gamma": "γ", "delta": "δ", "epsilon": "ε", "eta": "η",  # noqa: RUF001
    "theta": "θ", "kappa": "κ", "lambda": "λ", "mu": "μ", "nu": "ν", "rho": "ρ",  # noqa: RUF001
    "sigma": "σ", "tau": "τ", "phi": "φ", "omega": "ω",  # noqa: RUF001
}
TESTS = {
    "less": ("<", "<"), "greater": (">", ">"), "less_equal": ("≤", r"\leq"),
    "greater_equal": ("≥", r"\geq"), "equal": ("=", "="), "not_equal": ("≠", r"\neq"),
}
# fmt: on
_LETTERS = {letter: name for name, letter in _GREEK.items()}
_CUSTOMARY = {LR: "eta", WEIGHT_DECAY: "lambda", "eps": "epsilon", "momentum": "mu"}
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


@dataclass(frozen=True)
class Notation:
    """`templates` has format strings: for an op's name, its operands in order."""

    latex: bool
    templates: Mapping[str, str]

    def __call__(self, template: str, *parts: str) -> str:
        return self.templates[template].format(*parts)

    def number(self, value: float) -> str:
        digits, _, exponent = f"{value:.6g}".partition("e")
        if not exponent or not self.latex:
            return f"{digits}e{int(exponent)}" if exponent else digits
        return f"{digits} \\cdot 10^{{{int(exponent)}}}".removeprefix("1 \\cdot ")

    def constant(self, name: str) -> str:
        """With the letter that papers use, and any digits at the end as a subscript."""
        stem, digits = _stem(name)
        stem = "beta" if stem == "b" and digits else _CUSTOMARY.get(stem, stem)
        if not digits:
            return self.word(stem)
        index = f"_{{{digits}}}" if self.latex else digits.translate(_SUBSCRIPTS)
        return self.word(stem) + index

    def word(self, name: str) -> str:
        name = _LETTERS.get(name, name)
        if name in _GREEK:
            return f"\\{name}" if self.latex else _GREEK[name]
        if not self.latex or re.fullmatch("[A-Za-z]", name):
            return name
        # A name is an identifier, so only underscores and letters beyond ASCII need care.
        plain = unicodedata.normalize("NFKD", name)
        plain = "".join(x if x.isascii() else f"u{ord(x):04x}" for x in plain)
        return self("upright", plain.replace("_", "\\_"))


def _stem(name: str) -> tuple[str, str]:
    stem = name.rstrip("0123456789")
    return stem, name[len(stem) :]


TEXT = Notation(
    False,
    {
        "group": "({})",
        "call": "{}({})",
        "upright": "{}",
        "now": "{}_t",
        "before": "{}_{{t-1}}",
        "peak": "{}_max",
        "list": "{}, {}",
        "times": "{} {}",
        "by": "{} · {}",
        "divide": "{} / {}",
        "power": "{}^{}",
        "square": "{}²",
        "cube": "{}³",
        "sqrt": "√{}",
        "cbrt": "∛{}",
        "abs": "|{}|",
        "norm": "‖{}‖",
        "global_norm": "‖{}‖_all",
        "dot": "⟨{}, {}⟩",
        "left_gram": "{0} {0}ᵀ",
        "right_gram": "{0}ᵀ {0}",
        "precondition": "{1}^(-1/4) {0} {2}^(-1/4)",
        "matmul": "{} × {}",  # noqa: RUF001
        "transpose": "{}ᵀ",
        "remainder": "{} mod {}",
        **dict.fromkeys(("left_identity", "right_identity"), "I"),
        **{name: f"[{{}} {sign} {{}}]" for name, (sign, _) in TESTS.items()},
        "get_pi": "π",
        "get_e": "e",
    },
)
LATEX = Notation(
    True,
    {
        "group": r"\left({}\right)",
        "call": r"{}\left({}\right)",
        "upright": r"\mathrm{{{}}}",
        "now": "{}_t",
        "before": "{}_{{t-1}}",
        "peak": r"{}_{{\mathrm{{max}}}}",
        "list": r"{},\quad {}",
        "times": r"{} \, {}",
        "by": r"{} \cdot {}",
        "divide": r"\frac{{{}}}{{{}}}",
        "power": "{{{}}}^{{{}}}",
        "square": "{{{}}}^2",
        "cube": "{{{}}}^3",
        "sqrt": r"\sqrt{{{}}}",
        "cbrt": r"\sqrt[3]{{{}}}",
        "abs": r"\left|{}\right|",
        "norm": r"\left\Vert {}\right\Vert",
        "global_norm": r"\left\Vert {}\right\Vert_{{\mathrm{{all}}}}",
        "dot": r"\left\langle {}, {}\right\rangle",
        "left_gram": r"{0} \, {{{0}}}^\top",
        "right_gram": r"{{{0}}}^\top {0}",
        "precondition": r"{{{1}}}^{{-1/4}} \, {0} \, {{{2}}}^{{-1/4}}",
        "matmul": r"{} \times {}",
        "transpose": r"{{{}}}^\top",
        "remainder": r"{} \;\mathrm{{mod}}\; {}",
        **dict.fromkeys(("left_identity", "right_identity"), "I"),
        **{name: rf"\left[{{}} {sign} {{}}\right]" for name, (_, sign) in TESTS.items()},
        "get_pi": r"\pi",
        "get_e": "e",
    },
)
