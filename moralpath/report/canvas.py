"""Holds what all figures share: their style, their grid, and how they are saved."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from math import ceil
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# These come from Paul Tol's colour-blind-safe schemes. Frameworks and methods never share a colour.
FRAMEWORK_COLOURS = ("#0077bb", "#ee7733")
METHOD_COLOURS = ("#882255", "#44aa99", "#332288", "#999933")
GREY = "#808080"
INK = "#222222"

# The figure's width and each panel's margins are fixed, in inches, since a layout engine is slow.
_WIDTH = 9.0
_LEFT, _RIGHT, _ABOVE, _BELOW = 0.68, 0.14, 0.44, 0.52
_LEGEND_HEIGHT = 0.3
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # A framework's name may hold dollar signs.
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "image.aspect": "auto",
    "image.interpolation": "none",
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
    "legend.borderaxespad": 0.2,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.hashsalt": "moralpath",
}


@contextmanager
def house_style() -> Iterator[None]:
    """Sets the style in which figures are drawn and saved, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def grid(count: int, columns: int, row_height: float, row_legends: bool = False) -> tuple[Figure, list[Axes]]:
    """Returns a figure and its `count` panels, with room for a legend on top, or above every row."""
    rows = ceil(count / columns)
    width = _WIDTH / columns
    pitch = row_height + _LEGEND_HEIGHT if row_legends else row_height
    figure = Figure((_WIDTH, pitch * (rows - 1) + row_height + _LEGEND_HEIGHT), dpi=160)
    panels = []
    for index in range(count):
        row, column = divmod(index, columns)
        corner = (column * width + _LEFT, (rows - 1 - row) * pitch + _BELOW)
        size = (width - _LEFT - _RIGHT, row_height - _ABOVE - _BELOW)
        panels.append(figure.add_axes(np.divide([corner, size], figure.get_size_inches()).ravel().tolist()))
    return figure, panels


def legend(figure: Figure, handles: dict[str, Any], top: float = 1.0) -> None:
    """Adds a legend of one line, in the largest type that fits."""
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, top), "ncols": len(handles)}
    for size in (9, 8, 7, 6):
        drawn = figure.legend(list(handles.values()), list(handles), fontsize=size, **place)
        if size == 6 or drawn.get_window_extent().width <= figure.bbox.width:
            return
        drawn.remove()


def short(name: str, longest: int = 24) -> str:
    """Returns a name that is cut to fit a label."""
    return name if len(name) <= longest else name[: longest - 1] + "…"


def render(figure: Figure) -> dict[str, bytes]:
    """Returns the figure's files by suffix. They hold no date, so the same results give the same bytes."""
    whole = figure.get_tightbbox().padded(0.05)  # A long label may reach past the fixed margins.
    files = {}
    for suffix, metadata in {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}.items():
        file = BytesIO()
        figure.savefig(file, format=suffix, metadata=metadata, bbox_inches=whole)
        files[suffix] = file.getvalue()
    return files
