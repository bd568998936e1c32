from dataclasses import dataclass


@dataclass(frozen=True)
class Simplification:
    source: str


def simplify(lab, program, tasks, seed):
    yield []
    return Simplification(str(program))
