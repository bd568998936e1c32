"""What can be said of the built-in tasks without loading JAX or any data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    """A built-in task's vital figures.

    Attributes:
        name: What `build` and the commands call it.
        description: Its model and data, in a line.
        scale: Its training FLOPs over those of its family's proxy, such as `mlp` or `lm`.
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
        name: Entry(name, description, flops / rows[0][2], flops, weights, steps, batch, seconds)
        for name, description, flops, weights, steps, batch, seconds in rows
    }


FULL_SIZE = ("fashion-mnist", "cifar10", "text8")
"""The tasks whose data is not in the package. It is downloaded, or read from `name@FOLDER`."""

VARIANTS = {"long-100x": "length", "batch-100x": "batch", "wide-100x": "width"}
"""The tasks that differ from `VARIED` in one way only, which shows how a gain depends on that."""
VARIED, VARIED_BY = "lm-10x", {"length": 10, "batch": 10, "width": 3.25}

# Name, description, FLOPs, weights, steps, batch size, seconds.
TASKS: dict[str, Entry] = {
    **_family(
        ("mlp", "MLP on clothing images", 3.28e8, 7_690, 300, 32, 0.009),
        ("mlp-10x", "wider MLP", 3.07e9, 17_418, 600, 64, 0.04),
        ("mlp-100x", "wider and deeper MLP", 3.34e10, 59_530, 850, 128, 0.27),
        (
            "inpaint-proxy",
            "small MLP that draws an image's lower half",
            8.21e8,
            5_426,
            300,
            96,
            0.02,
        ),
        ("inpaint-10x", "MLP that draws an image's lower half", 3.43e9, 16_866, 600, 64, 0.04),
    ),
    **_family(
        ("regression-guard", "MLP on features in unlike units", 1.25e8, 1_345, 300, 64, 0.009)
    ),
    **_family(("sparse-guard", "small bag of words", 1.15e7, 8_340, 300, 32, 0.012)),
    **_family(
        ("vit", "vision transformer on clothing images", 1.71e9, 10_304, 300, 24, 0.05),
        ("vit-10x", "ViT, 1 block, 4 patches", 1.73e10, 36_992, 500, 40, 0.22),
        ("vit-100x", "ViT, 2 blocks, 9 patches", 1.67e11, 101_440, 750, 40, 1.8),
        ("vit-1000x", "ViT, 2 wider blocks, 9 patches", 1.67e12, 399_488, 1600, 48, 16.0),
        ("vit-10000x", "ViT, 3 blocks, 16 patches", 1.68e13, 1_336_512, 2700, 48, 145.0),
        ("cnn-100x", "CNN with batch norm and augmentation", 1.68e11, 94_186, 400, 32, 2.0),
        ("fashion-mnist", "CNN on full-size Fashion-MNIST", 1.71e13, 241_898, 3000, 64, 280.0),
        ("cifar10", "CNN on CIFAR-10", 2.29e13, 242_474, 3000, 64, 380.0),
    ),
    **_family(
        ("lm", "character transformer on speeches", 1.87e9, 10_592, 300, 12, 0.045),
        ("wide-proxy", "`lm` at 3 times the width", 7.97e9, 68_640, 200, 12, 0.1),
        ("batch-proxy", "narrower transformer with a large batch", 4.97e9, 8_712, 240, 48, 0.1),
        ("lm-10x", "transformer, 1 block, context 16", 1.87e10, 38_080, 500, 10, 0.23),
        ("lm-100x", "transformer, 2 blocks, context 24", 1.89e11, 104_256, 1000, 12, 1.9),
        ("lm-1000x", "transformer, 2 wider blocks, context 32", 1.93e12, 406_144, 1500, 16, 19.0),
        ("lm-10000x", "transformer, 3 blocks, context 64", 1.83e13, 1_353_024, 2800, 12, 165.0),
        ("rnn-10x", "recurrent character model (GRU)", 1.94e10, 39_968, 400, 16, 0.38),
        ("rnn-100x", "wider GRU, context 24", 1.92e11, 97_312, 1000, 16, 2.7),
        ("bow-10x", "sparse bag of words that dates a passage", 1.82e10, 95_492, 450, 224, 0.26),
        ("words-10x", "sparse embeddings for the next word", 1.86e10, 117_248, 465, 128, 0.21),
        ("long-100x", "`lm-10x` for 10 times the steps", 1.87e11, 38_080, 5000, 10, 1.8),
        ("batch-100x", "`lm-10x` with 10 times the batch", 1.87e11, 38_080, 500, 100, 1.7),
        ("wide-100x", "`lm-10x` at 3.25 times the width", 1.76e11, 363_376, 500, 10, 1.4),
        ("text8", "character transformer on text8", 1.83e13, 1_353_024, 2800, 12, 165.0),
    ),
}
