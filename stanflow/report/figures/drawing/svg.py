"""A figure as SVG whose text is left to the browser, which has fonts for every script."""

import base64
import io
import re
from functools import lru_cache
from typing import Any

from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import TextToPath

_POINTS_PER_INCH = 72
_TAG = re.compile(r"<[^>]*>\s*(?=<)")
_SPARE_DIGITS = re.compile(r"(?<=\.\d\d)\d+")
_measure = lru_cache(4096)(TextToPath().get_text_width_height_descent)


class _Renderer(RendererSVG):
    """Matplotlib's own would measure the same ticks and labels anew for each figure."""

    def get_text_width_height_descent(
        self, s: str, prop: FontProperties, ismath: Any
    ) -> tuple[float, float, float]:
        return _measure(s, prop, ismath)


def address(figure: Figure) -> str:
    """The figure as a `data:` address for an `<img>`."""
    text, dpi = io.StringIO(), figure.dpi
    figure.set_dpi(_POINTS_PER_INCH)
    width, height = figure.bbox.size
    renderer = _Renderer(width, height, text, metadata={"Date": None, "Creator": None})  # type: ignore[no-untyped-call]
    figure.draw(renderer)
    renderer.finalize()  # type: ignore[no-untyped-call]
    figure.set_dpi(dpi)
    # A hundredth of a point is too fine to see. Tags that hold text are left alone.
    svg = _TAG.sub(lambda tag: _SPARE_DIGITS.sub("", tag[0].rstrip()), text.getvalue())
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
