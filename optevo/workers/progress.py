"""How long jobs tell of their progress."""


class Progress:
    """Says nothing. The terminal has a subclass."""

    if_stopped = "nothing new was saved"
    """What would be true, and what to do next, if the job were interrupted now."""

    def say(self, line: str) -> None:
        """Something that should stay on the screen."""

    def show(self, line: str) -> None:
        """How things stand, in place of the last such line. This may be called very often."""

    def settle(self) -> None:
        """A stage has ended, so its last line should stay."""


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
