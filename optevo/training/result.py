"""What a training run comes to."""

import math
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Result:
    """The outcome of training one optimizer on one task with one seed.

    Attributes:
        status: `ok` or `diverged`.
        loss: The validation loss at the end. Infinite unless the status is `ok`.
        metric: The task's metric on the validation split, if it has one.
        steps: The updates made, which are fewer than planned in a run that stopped early.
        curve: Steps and validation losses along the way, if they were asked for.
        test_loss: The loss on the test split, if it was asked for.
        test_metric: Likewise the metric.
        seconds: The time of the updates alone, without compiling or scoring.
        distance: In a search's probe, the root mean square of how far the weights moved.
        fall: In a search's probe, the share by which the loss fell.
        times: In a funnel's timing, the time of a step over AdamW's, in each turn.
        state: Of an outside optimizer, the numbers that it stored for each weight.

    Example:
        >>> [result] = optevo.evaluate(["adamw"], "mlp")
        >>> result.status, result.steps
        ('ok', 300)
    """

    status: Literal["ok", "diverged"]
    loss: float = math.inf
    metric: float | None = None
    steps: int = 0
    curve: tuple[tuple[int, float], ...] = ()
    test_loss: float | None = None
    test_metric: float | None = None
    seconds: float = field(default=0.0, compare=False)
    distance: float | None = None
    fall: float | None = None
    times: tuple[float, ...] = ()
    state: float | None = None
