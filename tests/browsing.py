"""What a reader gets from a page in Chromium: on the screen, on paper and on the clipboard."""

import base64
import io
import shutil
import unicodedata
from contextlib import contextmanager
from itertools import combinations

from playwright.sync_api import sync_playwright
from pypdf import PdfReader

# Boxes are trimmed to the letters' own height, as those of neighbouring lines touch.
_BOXES = """() => [...document.querySelectorAll("svg")].map((svg) => {
  const frame = svg.getBoundingClientRect();
  const texts = [...svg.querySelectorAll("text")].filter((text) => text.textContent.trim());
  return texts.map((text) => {
    const {left, right, top, bottom} = text.getBoundingClientRect();
    const [dx, dy] = text.getCTM().b < -0.5 ? [2, 0] : [0, 2];
    return [text.textContent, (left + dx - frame.left) / frame.width,
      (right - dx - frame.left) / frame.width, (top + dy - frame.top) / frame.height,
      (bottom - dy - frame.top) / frame.height];
  });
})"""
_TOO_WIDE = "(all) => all.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.textContent)"
_BETWEEN_MARGINS = 703


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def squeezed(text):
    """Without the spaces, ligatures and arrows, which depend on the layout."""
    return "".join(unicodedata.normalize("NFKC", text).replace("→", "").split())


def printed(page):
    """The sheets of the page as A4 paper has it, with the browser's default of no backgrounds."""
    return PdfReader(io.BytesIO(page.pdf(format="A4"))).pages


def lost_in_print(page, selector):
    """The lines of these elements, folded or not, that the paper lacks or cuts at its margin."""
    paper = squeezed("".join(sheet.extract_text() for sheet in printed(page)))
    texts = page.locator(selector).all_text_contents()
    assert texts
    lost = [line for text in texts for line in text.split("\n") if squeezed(line) not in paper]
    # A PDF also holds the text that is beyond its margin.
    window = page.viewport_size
    page.set_viewport_size({**window, "width": _BETWEEN_MARGINS})
    page.emulate_media(media="print")
    lost += page.locator("main, pre, .scroll").evaluate_all(_TOO_WIDE)
    page.emulate_media(media="null")
    page.set_viewport_size(window)
    return lost


def copied(page):
    """The text on the clipboard."""
    page.context.grant_permissions(["clipboard-read"])
    return page.evaluate("navigator.clipboard.readText()")


def figure_texts(page):
    """By each figure's description: its texts, with their edges as shares of its size."""
    images = page.evaluate("[...document.images].map((image) => [image.alt, image.src])")
    drawings = (base64.b64decode(source.partition(",")[2]).decode() for _, source in images)
    page.set_content("".join(svg[svg.index("<svg") :] for svg in drawings))
    return dict(zip((alt for alt, _ in images), page.evaluate(_BOXES), strict=True))


def cut_or_colliding(texts):
    """The texts of a figure that cross its edge, and the pairs that overlap."""
    cut = [text for text, *edges in texts if min(edges) < 0 or max(edges) > 1]
    return cut + [
        (a[0], b[0])
        for a, b in combinations(texts, 2)
        if max(a[1], b[1]) < min(a[2], b[2]) and max(a[3], b[3]) < min(a[4], b[4])
    ]
