"""What all figures share: their colours, their grid and their files."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from math import ceil
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from moralpath.report.results import SIGNATURE

# From Paul Tol's colour-blind-safe schemes. Frameworks and methods never share a colour.
FRAMEWORK_COLOURS = ("#0077bb", "#ee7733")
METHOD_COLOURS = ("#882255", "#44aa99", "#332288", "#999933")
MARKERS = "osD^"
GREY, INK = "#808080", "#222222"
DPI = 160

_WIDTH, _LONGEST_NAME = 9.0, 24
_LEFT, _RIGHT, _ABOVE, _BELOW, _LEGEND = 0.68, 0.14, 0.34, 0.52, 0.3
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
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
    "lines.markersize": 4,
}


@contextmanager
def house_style() -> Iterator[None]:
    """Figures are drawn and saved inside this, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def grid(
    panels: int, columns: int, row_height: float, row_legends: bool = False
) -> tuple[Figure, list[Axes]]:
    """Margins are fixed, in inches, since a layout engine would draw every figure twice more."""
    rows, column_width = ceil(panels / columns), _WIDTH / columns
    pitch = row_height + _LEGEND * row_legends
    height = pitch * (rows - 1) + row_height + _LEGEND
    figure = Figure((_WIDTH, height), DPI)
    cells = (divmod(panel, columns) for panel in range(panels))
    return figure, [
        figure.add_axes(
            (
                (column * column_width + _LEFT) / _WIDTH,
                ((rows - 1 - row) * pitch + _BELOW) / height,
                (column_width - _LEFT - _RIGHT) / _WIDTH,
                (row_height - _ABOVE - _BELOW) / height,
            )
        )
        for row, column in cells
    ]


def legend(figure: Figure, handles: dict[str, Any], top: float = 1.0) -> None:
    """One line, in the largest type that fits."""
    for size in (9, 8, 7, 6):
        drawn = _legend(figure, handles, top, size)
        if size == 6 or drawn.get_window_extent().width <= figure.bbox.width:
            return
        drawn.remove()


def _legend(figure: Figure, handles: dict[str, Any], top: float, size: int) -> Legend:
    return figure.legend(
        list(handles.values()),
        list(handles),
        loc="upper center",
        bbox_to_anchor=(0.5, top),
        ncols=len(handles),
        borderaxespad=0.2,
        columnspacing=1.0,
        handlelength=1.6,
        handletextpad=0.5,
        fontsize=size,
    )


def short(name: str, longest: int = _LONGEST_NAME) -> str:
    return name if len(name) <= longest else name[: longest - 1] + "…"


def render(figure: Figure) -> dict[str, bytes]:
    """By file suffix. Without a date, the same results give the same bytes."""
    png, pdf = BytesIO(), BytesIO()
    figure.savefig(png, format="png", metadata={"Software": SIGNATURE})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Creator": SIGNATURE})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}
