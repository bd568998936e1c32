"""Time to read a run of 300,000 programs, over the time to read one of 300.

    python -m benchmarks.large_run [cached] [trained]

The runs are made up, and written through the real store. In `cached` 90% of the programs are cache
hits, and in `trained` 10%. Each command is a new process, and its time is the least of its turns.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.runs import full_run

SMALL, LARGE = 300, 300_000
MIXES = {"cached": 0.9, "trained": 0.1}
COMMANDS = {"status {}": 3, "top {}": 3, "show {}:best": 3, "report {}": 1}
"""With the number of turns."""

# Tells on the last line which of the heavy libraries the command has imported.
COMMAND = """
import atexit, sys
from optevo.cli import main
atexit.register(lambda: print("\\nloaded:", *{"jax", "ray"} & set(sys.modules)))
main()
"""


def seconds(command, run):
    arguments = [word.format(run) for word in command.split()]
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", COMMAND, *arguments], capture_output=True, text=True, check=True
    )
    taken = time.perf_counter() - began
    if (told := done.stdout.splitlines()[-1]) != "loaded:":
        sys.exit(f"{arguments[0]} {told}")
    return taken


def measure(mix, folder):
    tasks = ("mlp", "vit", "lm")
    pair = [full_run(folder / str(n), n, MIXES[mix], tasks=tasks) for n in (SMALL, LARGE)]
    for command, turns in COMMANDS.items():
        times = [[seconds(command, run) for run in pair] for _ in range(turns)]
        small, large = map(min, zip(*times, strict=True))
        name = command.format("RUN")
        print(f"{mix:8} {name:14} {large / small:.2f}x ({large:.2f} s against {small:.2f} s)")
    size = (pair[1].folder / "report.html").stat().st_size
    print(f"{mix:8} the report takes {size / 1e6:.2f} MB, and no command imported JAX or Ray")


if __name__ == "__main__":
    for mix in sys.argv[1:] or MIXES:
        with tempfile.TemporaryDirectory() as folder:
            measure(mix, Path(folder))
