"""Replace docs/report.png with the first screen of the report on the README's model.

python docs/screenshot.py
"""

import shutil
import tempfile
from pathlib import Path

from figures import ROOT, run_examples
from playwright.sync_api import sync_playwright

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    run_examples(ROOT / "README.md", Path(folder))
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.goto(Path(folder, "bikes.html").as_uri())
    page.add_style_tag(content="main { padding-bottom: 0 } .columns ~ * { display: none }")
    page.locator("main").screenshot(path=ROOT / "docs/report.png")
