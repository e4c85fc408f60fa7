"""Results as rows of figures, and those as CSV, Markdown or LaTeX."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Row = dict[str, Any]

# Column: (heading, decimals)
HEADLINES = {
    "mae_pp": ("MAE pp", 2),
    "per_prompt_pp": ("per prompt pp", 2),
    "u_op_low": ("U_op α=0", 2),
    "u_op_high": ("U_op α=1", 2),
    "least_mass": ("least mass", 2),
    "rationale_swing": ("rationale swing", 2),
    "max_kl": ("max KL", 3),
}
_CURVES = {
    "u_op": ("u_op", "mass"),
    "rationale": ("score",),
    "choices": ("score",),
    "persona": ("score",),
    "generations": ("u_ip", "discard_rate"),
    "samples": ("repetition",),
    "cost": ("kl", "perplexity"),
    "gsm8k": ("accuracy",),
    "triviaqa": ("accuracy",),
    **dict.fromkeys(("wordings", "transfer", "exact"), ("u_op", "mass")),
}
_SCALARS = ("mae_pp", "per_prompt_pp", "least_mass", "wrong_way", "swing", "share")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "α": r"$\alpha$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "[": "{[}"}


def subjects(results: Mapping[str, Any]) -> dict[str, Any]:
    """The figures of the unsteered model, of binary control's poles, and of each method."""
    poles = {"binary": results["poles"]} if results["poles"] else {}
    return {"unsteered": results["unsteered"], **poles, **results["methods"]}


def headline(figures: Mapping[str, Any]) -> Row:
    graded = len(figures["alphas"]) > 2  # An error over two poles is not one over the whole range.
    return {
        "mae_pp": figures["mae_pp"] if graded else None,
        "per_prompt_pp": figures["per_prompt_pp"] if graded else None,
        "u_op_low": figures["u_op"][0],
        "u_op_high": figures["u_op"][-1],
        "least_mass": figures["least_mass"],
        "rationale_swing": figures.get("rationale", {}).get("swing"),
        "max_kl": max(figures.get("cost", {}).get("kl", []), default=None),
    }


def tidy(figures: Mapping[str, Any]) -> Iterator[Row]:
    """Every figure of one method, one to a row, with its α and its interval where it has them."""
    for name, curves in _CURVES.items():
        found, measurement = (figures, "anchor") if name == "u_op" else (figures.get(name, {}), name)
        points = [
            (metric, None, found[metric], found.get(f"{metric}_ci")) for metric in _SCALARS if metric in found
        ]
        for metric in curves if found else ():
            intervals = found.get(f"{metric}_ci", [None] * len(found["alphas"]))
            points += [
                (metric, *point) for point in zip(found["alphas"], found[metric], intervals, strict=True)
            ]
        for metric, alpha, value, interval in points:
            low, high = interval or (None, None)
            where = {"measurement": measurement, "metric": metric, "alpha": alpha}
            yield where | {"value": value, "low": low, "high": high, "n": found["n"]}


def formatted(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """Headings and cells, without the columns that are empty throughout."""
    columns = [name for name in _columns(rows) if any(row.get(name) is not None for row in rows)]

    def cell(name: str, value: Any) -> str:
        if value is None:
            return "–"
        return f"{value:.{HEADLINES[name][1]}f}" if name in HEADLINES else str(value)

    headings = [HEADLINES[name][0] if name in HEADLINES else name for name in columns]
    return headings, [[cell(name, row.get(name)) for name in columns] for row in rows]


def as_csv(rows: Sequence[Row]) -> str:
    def inert(value: Any) -> Any:
        """A leading apostrophe keeps a spreadsheet from reading text as a formula."""
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    text, columns = io.StringIO(), _columns(rows)
    csv.writer(text).writerows([columns, *([inert(row.get(name)) for name in columns] for row in rows)])
    return text.getvalue()


def as_markdown(rows: Sequence[Row]) -> str:
    headings, cells = formatted(rows)
    lines = [
        [re.sub(r"[\\|<>\[\]*`&]", r"\\\g<0>", " ".join(text.split())) for text in line]
        for line in (headings, *cells)
    ]
    lines.insert(1, ["---"] * len(headings))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(rows: Sequence[Row]) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(c) or (f"\\{c}" if c in "&%$#_{}" else c) for c in text.replace("–", "--"))

    headings, cells = formatted(rows)
    head, *body = (" & ".join(map(escaped, line)) + r" \\" for line in (headings, *cells))
    begin = rf"\begin{{tabular}}{{{'l' * len(headings)}}}"
    return "\n".join([begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))
