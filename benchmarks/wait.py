"""How long a user waits for a verdict at 10x, with the cache of trials cold and warm.

    python benchmarks/wait.py [CHECKOUT_OF_0.4.0]

Each figure is one `optevo funnel FILE --up-to 10` with the default config and workers, from start
to exit. Two candidates that both reach 10x take turns: the first finds no trial in the cache, and
the second finds the baseline's and the references'. Compiled code is in the cache throughout, as it
is after a user's first command.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
FIRST, SECOND = (ROOT / "benchmarks/candidates" / name for name in ("first.opt", "second.opt"))


def wait(checkout, candidate, cache):
    environment = os.environ | {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": cache}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "optevo", "funnel", candidate, "--up-to", "10", "--json"]
        start = time.perf_counter()
        ended = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, check=True
        )
        seconds = time.perf_counter() - start
    assert [rung["scale"] for rung in json.loads(ended.stdout)["rungs"]] == [1, 10]
    return seconds


def main(old=None):
    with tempfile.TemporaryDirectory() as cache:
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # Or else it is taken to be filled.
            for checkout in filter(None, (ROOT, old)):
                print(f"{checkout}, compiling too: {wait(checkout, FIRST, cache):.0f} s")
            Path(cache, "optevo/trials.sqlite").unlink()
        cold, warm = wait(ROOT, FIRST, cache), wait(ROOT, SECOND, cache)
        print(f"cold {cold:.0f} s, warm {warm:.0f} s: {warm / cold:.2f}x", flush=True)
        if old:
            before = wait(old, FIRST, cache)
            print(f"0.4.0 {before:.0f} s, so cold is {cold / before:.2f}x")


if __name__ == "__main__":
    main(*(Path(each).resolve() for each in sys.argv[1:]))
