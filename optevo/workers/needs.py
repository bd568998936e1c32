"""What one worker asks for, and so how many fit on a node."""

import math
from dataclasses import dataclass

from optevo.errors import InputError

GRAIN = 10_000
"""Ray counts resources in whole ten-thousandths."""


@dataclass(frozen=True)
class Needs:
    cpus: float
    gpus: float | None
    """None divides whatever GPUs a node has among its workers."""

    def __post_init__(self) -> None:
        if not 0.01 <= self.cpus < math.inf:
            raise InputError(f"cpus must be at least 0.01, not {self.cpus}")
        if self.gpus and not 0.01 <= self.gpus <= 1:
            raise InputError(f"gpus must be 0, or a share from 0.01 to 1, not {self.gpus}")

    def fit(self, cpus: float, gpus: float) -> list[float]:
        """The GPU share of each worker that fits on a node with these resources."""
        count = round(cpus * GRAIN) // round(self.cpus * GRAIN)
        if self.gpus:
            # A share cannot straddle two GPUs.
            return [self.gpus] * min(count, int(gpus) * (GRAIN // round(self.gpus * GRAIN)))
        if self.gpus is None and gpus and count:
            return [GRAIN // math.ceil(count / gpus) / GRAIN] * count
        return [0.0] * count
