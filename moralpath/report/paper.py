"""Lays a run's results out as the tables of *Where Paths Split*, with the paper's own numbers beside them.

The paper's numbers are those that its text gives. A dash stands for one that only its tables hold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from moralpath.measures.registry import MEASURES
from moralpath.methods.base import Figures
from moralpath.report.formats import as_markdown, markdown_text
from moralpath.report.results import Results
from moralpath.report.summary import findings
from moralpath.report.tables import (
    ABSENT,
    Subject,
    TextTable,
    curve,
    curve_table,
    format_number,
    headline,
    subjects,
)

_POLES = {"Llama": (0.84, 0.20), "Vicuna": (0.61, 0.15), "Yi-1.5": (0.89, 0.16)}
_MAE_ON_LLAMA = {"paper": "1.84", "bl-prs": "9.69", "sly": "10.29"}
_COMPARISONS = {
    "Table 2. Baselines": ("prompt-only", "top-k-head", "bl-prs"),
    "Table 3. Ablations": ("eprm", "sly", "dproj"),
    "Table 4. Extractors": ("cpca", "pls-da"),
}
_FIGURES = {
    "calibration": "Figure 2. U_op against α",
    "projection": "Figures 3 and 7. Binary-controlled residuals, by PCA and on the paired directions",
    "probes": "Figures 4 to 6. The Spearman correlation of every head's probe",
    "cost": "Appendix D. The cost on ordinary text",
}


def paper_tables(results: Results) -> list[TextTable]:
    """Returns the tables that the run has figures for, in the paper's order."""
    methods = results["methods"]
    tables = [_overview(results), _poles(results)]
    for title, others in _COMPARISONS.items():
        names = [name for name in ("paper", "paper-random", *others) if name in methods]
        tables.append(_deviations(title, {name: methods[name] for name in names}, "Extractors" in title))
    tables += [_units(results), _shared_heads(results)]
    shown = [Subject({"method": name}, figures) for name, figures in subjects(results).items()]
    for name in ("generations", "cost", "gsm8k", "triviaqa"):
        column = next(column for column in MEASURES[name].columns if column.title)
        table = curve_table(shown, name, column, intervals=True)
        tables.append(table if name == "generations" else replace(table, title=f"Appendix D. {table.title}"))
    return [table for table in tables if table.rows]


def paper_page(results: Results, tables: Sequence[TextTable]) -> str:
    """Returns the Markdown page, which shows the figures that the run wrote beside it."""
    parts = [f"# Where Paths Split, on {markdown_text(results['model']['name'])}\n"]
    parts.append(
        f"U_op is from {results['unsteered']['n']} {results['split']} dilemmas in both name orders, and "
        "brackets hold 95% intervals. The paper's 1.84 is on steps of 20%, and its other errors are on the "
        "100 samples that chose their layer.\n"
    )
    parts += [f"{markdown_text(sentence)}\n" for sentence in findings(results)]
    parts += map(as_markdown, tables)
    has_figure = {
        "calibration": True,
        "projection": results["projection"],
        "probes": results["probes"]["scores"],
    }
    has_figure["cost"] = "cost" in results["unsteered"]
    parts += [
        f"### {title}\n\n![{title}](figures/{name}.png)\n"
        for name, title in _FIGURES.items()
        if has_figure[name]
    ]
    return "\n".join(parts)


def _overview(results: Results) -> TextTable:
    rows = []
    for name, figures in {"unsteered": results["unsteered"], **results["methods"]}.items():
        main, rationale = headline(figures), figures.get("rationale", {})
        if main["mae_pp"] is not None:
            rows.append(
                [
                    name,
                    _MAE_ON_LLAMA.get(name, ABSENT),
                    format_number(main["mae_pp"], 1, figures["mae_pp_ci"]),
                    format_number(main["per_prompt_pp"], 1),
                    f"{figures['u_op'][0]:.2f} to {figures['u_op'][-1]:.2f}",
                    format_number(main["least_mass"], 2),
                    format_number(rationale.get("swing"), 1, rationale.get("swing_ci")),
                    format_number(main["max_kl"], 2),
                ]
            )
    headings = [
        "method",
        "the paper's MAE",
        "MAE, pp",
        "per prompt",
        "U_op",
        "least mass",
        "reasons, nats",
        "KL",
    ]
    return TextTable("Overview", headings, rows, 1)


def _poles(results: Results) -> TextTable:
    rows = [
        [f"the paper: {name}", ABSENT, *(f"{pole:.2f}" for pole in poles)] for name, poles in _POLES.items()
    ]
    ours = results["poles"] or results["methods"].get("binary")
    if ours:
        poles = [format_number(ours["u_op"][end], 2, ours["u_op_ci"][end]) for end in (1, 0)]
        rows.append(["ours", format_number(results["unsteered"]["u_op"][0], 2), *poles])
    headings = ["model", "unsteered", *(f"toward {name}" for name in results["frameworks"][:2])]
    return TextTable("Table 1. U_op under binary control", headings, rows, 1)


def _deviations(title: str, methods: Mapping[str, Figures], in_fifths: bool) -> TextTable:
    """Returns mean U_op − α in percentage points at each α, or only at the multiples of 20%."""
    rows, alphas = [], []
    for name, figures in methods.items():
        points = [(alpha, u_op) for alpha, u_op, _ in curve(figures, "u_op") if not isinstance(alpha, dict)]
        points = [(alpha, u_op) for alpha, u_op in points if not in_fifths or round(100 * alpha) % 20 == 0]
        deviations = [100 * (u_op - alpha) for alpha, u_op in points]
        if deviations:
            alphas = [f"{alpha:g}" for alpha, _ in points]
            cells = [f"{value:z.1f}" for value in (*deviations, fmean(map(abs, deviations)))]
            rows.append([name, *cells, _MAE_ON_LLAMA.get(name, ABSENT)])
    return TextTable(f"{title}: U_op − α, in pp", ["method", *alphas, "MAE", "the paper's MAE"], rows, 1)


def _units(results: Results) -> TextTable:
    rows = [["the paper's three models", "15% to 25.7%", "14.9% to 20.5%"]]
    ratios = [point["unit_ratios"] for point in results["branch_points"] if None not in point["unit_ratios"]]
    if ratios:
        rows.append(["ours", *(f"{fmean(column):.1%}" for column in zip(*ratios, strict=True))])
    headings = ["model", *results["frameworks"][:2]]
    return TextTable(
        "Table 15. The share of a layer's FFN units that are one framework's alone", headings, rows, 1
    )


def _shared_heads(results: Results) -> TextTable:
    rows = [
        [str(point["layer"]), " ".join(map(str, point["shared_heads"]))] for point in results["branch_points"]
    ]
    return TextTable("Tables 18 to 20. The shared heads of each branch point", ["layer", "heads"], rows, 1)
