"""Redraws docs/images/report.png from a run. It needs chromium on PATH.

python -m scripts.report_screenshot RUN
"""

import sys
import tempfile
from base64 import b64decode
from pathlib import Path

from optevo.api.run import Run
from tests.support.browser import browser

OUT = Path(__file__).parents[1] / "docs" / "images" / "report.png"
WIDTH = 1100
END = "document.querySelector('#funnel .halves').getBoundingClientRect().bottom"

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    page = Run(sys.argv[1]).report(Path(folder, "page.html"))
    with browser(Path(folder, "profile")) as tab:
        tab.call("Emulation.setScrollbarsHidden", hidden=True)
        tab.visit(page, WIDTH, scale=1.25)
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": tab.value(END) + 20, "scale": 1}
        shot = tab.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)

OUT.write_bytes(b64decode(shot["data"]))
