"""Run the examples of the manual's pages, and replace the figures that they save.

python docs/figures.py docs/tutorial.md docs/how-to/groups.md
"""

import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_examples(page, folder):
    """Run a page's Python in `folder`, beside the tables and the README's program."""
    shutil.copytree(ROOT / "data", folder / "data")
    (folder / "bikes.stan").write_text(blocks(ROOT / "README.md", "stan")[0])
    namespace = {}
    with chdir(folder):
        for example in blocks(page, "python"):
            exec(compile(example, page.name, "exec"), namespace)
    return namespace


if __name__ == "__main__":
    for page in (Path(name).resolve() for name in sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            run_examples(page, Path(folder))
            for figure in Path(folder).glob("*.png"):
                shutil.copy(figure, page.parent)
