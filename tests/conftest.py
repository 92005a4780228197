"""Fixtures that several folders share, and a cache in the checkout in place of the user's."""

import os
from pathlib import Path

import numpy as np
import pytest

os.environ.setdefault("STANFLOW_CACHE", str(Path(__file__).parent.parent / ".stanflow_cache"))


@pytest.fixture(scope="session")
def normal():
    from normal_model import Normal  # stanflow is imported only once the cache is set

    return Normal


@pytest.fixture(scope="session")
def fit_of():
    from normal_model import with_draws

    return with_draws


@pytest.fixture(scope="session")
def y():
    return np.random.default_rng(1).normal(1, 1, 40)


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    """A function that opens a page in Chromium. A notebook cannot run until the module ends."""
    import browsing

    with browsing.chromium() as browser:

        def opened(html, width=1280, **options):
            path = tmp_path_factory.mktemp("page") / "page.html"
            path.write_text(html, encoding="utf-8")
            page = browser.new_page(viewport={"width": width, "height": 844}, **options)
            page.goto(path.as_uri())
            return page

        yield opened
