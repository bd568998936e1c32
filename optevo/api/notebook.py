"""Showing any result in a notebook."""

from optevo.api.run import Run
from optevo.report.notebook import Shown, shown
from optevo.report.snapshot import Snapshot


def show(result: object) -> Shown:
    """Something that a notebook draws, made of the same parts as the report.

    Args:
        result: A run, a program, or what a study, `evaluate`, `Run.top` or `Run.lineage` returned.

    Example:
        >>> "sign(interp(g, m, b1))" in optevo.show(optevo.load("lion")).html
        True
    """
    return shown(Snapshot.of(result.folder) if isinstance(result, Run) else result)
