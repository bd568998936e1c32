"""What can be said of the built-in tasks without loading JAX or any data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    """A built-in task's vital figures.

    Attributes:
        name: What `build` and the commands call it.
        description: Its model and data, in a line.
        scale: Its training FLOPs over those of its family's proxy: `mlp`, `vit` or `lm`.
        flops: The training FLOPs of one run, without the optimizer's.
        weights: The number of trained parameters.
        steps: The number of updates.
        batch_size: Examples in a batch.
        seconds: Roughly what one compiled run of AdamW takes on one core.
    """

    name: str
    description: str
    scale: float
    flops: float
    weights: int
    steps: int
    batch_size: int
    seconds: float


_Row = tuple[str, str, float, int, int, int, float]


def _family(*rows: _Row) -> dict[str, Entry]:
    """Entries from rows that lack a scale. The first row is the proxy."""
    return {
        name: Entry(name, description, flops / rows[0][2], flops, *rest)
        for name, description, flops, *rest in rows
    }


# Name, description, FLOPs, weights, steps, batch size, seconds.
TASKS: dict[str, Entry] = {
    **_family(
        ("mlp", "MLP on Fashion-MNIST at 14x14", 4.93e8, 7690, 300, 48, 0.01),
    ),
    **_family(
        ("vit", "vision transformer on Fashion-MNIST at 14x14", 1.71e9, 10304, 300, 24, 0.045),
    ),
    **_family(
        (
            "lm",
            "character transformer on State of the Union addresses",
            1.92e9,
            10720,
            300,
            8,
            0.05,
        ),
    ),
}
