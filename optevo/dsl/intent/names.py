"""What textbooks and libraries call the parameters of an update rule."""

import re
from collections.abc import Callable


def _named(*patterns: str) -> Callable[[str], bool]:
    pattern = re.compile("|".join(patterns), re.IGNORECASE)
    return lambda name: bool(pattern.fullmatch(name))


_is_gradient = _named(r"(g|grads?|gradients?)(_?t|_w|_x|_theta)?", "d_?(w|x|p|theta|θ|params?)")
is_weights = _named(r"(w|x|p|θ|theta|weights?|params?|parameters?|vars?)(_?t)?")
is_rate = _named("lr", "l_?rate", "rate", "learn(ing)?_?rate", "step_?size")
may_be_rate = _named("eta|η|alpha|α|gamma|γ|epsilon|ε")  # noqa: RUF001
"""Each is the learning rate in some books, and a decay or an epsilon in others."""
is_count = _named("t", "(time_?)?step", "iter(ation)?", "count", "step_(num|count)")
is_constant = _named(
    r"(beta|β|b|rho|ρ|mu|μ)_?\d?",  # noqa: RUF001
    "eps|epsilon|ε|lambda_|lambd|lam|λ|l1|l2|wd|reg|dampening|nesterov",
    r"\w*decay\w*",
)
_TIME = re.compile(r"^(new|next|prev|old|updated)_(?=.)|(?<=.)_(new|next|prev|old|updated|t)$")


def is_gradient(name: str) -> bool:
    """`G` is Adagrad's sum of squares as often as it is a gradient."""
    return name != "G" and _is_gradient(name)


def stem(name: str) -> str:
    """`m` for `m_new`, `m_t` and `prev_m`, which are one variable at different times."""
    return _TIME.sub("", name)
