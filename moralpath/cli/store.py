"""`store ls`, `verify`, `gc` and `export`."""

from collections.abc import Sequence
from datetime import UTC, datetime

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console
from rich.filesize import decimal

from moralpath.errors import MoralpathError
from moralpath.pipeline.jobs import STAGES
from moralpath.report.terminal import print_text, printable, table
from stores import Entry, Store, upkeep
from stores.files import local_path

_ACTIVATIONS = ("heads", "residuals", "gradients")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=list(_ACTIONS))
    add("--store", default="store", metavar="DIR", help="The store.")
    add("--stage", choices=STAGES, metavar="NAME", help="Only this stage's entries.")
    add("--model.name", metavar="NAME", help="Only this model's entries.")
    add("--older_than", "--older-than", type=float, metavar="DAYS", help="Only entries made before then.")
    add("--yes", action="store_true", help="For gc: delete what it lists.")
    add("--out", default="activations.h5", metavar="FILE", help="For export: the file.")


def main(parsed: Namespace) -> int:
    """List, verify, clean or export a store."""
    if parsed.model.name is not None and not parsed.model.name.strip():
        raise MoralpathError("--model.name is empty.")
    if parsed.older_than is not None and not parsed.older_than >= 0:
        raise MoralpathError("--older_than must be 0 or more days.")
    opened = Store(parsed.store)
    if not opened.exists and not opened.entries():
        raise MoralpathError(f"There is no store in {opened.root}.")
    chosen = [entry for entry in opened.entries(parsed.stage or "*") if _matches(entry, parsed)]
    return _ACTIONS[parsed.action](opened, chosen, parsed, Console())


def _matches(entry: Entry, parsed: Namespace) -> bool:
    if parsed.model.name and entry.provenance.get("model_name") != parsed.model.name:
        return False
    if parsed.older_than is None:
        return True
    if not (made := entry.provenance.get("created")):
        return False
    return (datetime.now(UTC) - datetime.fromisoformat(made)).total_seconds() >= parsed.older_than * 86400


def _grouped(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """The chunks of one job together, in the order of their rows."""
    groups: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.provenance.get("rows") or []):
        label, recipe = (entry.provenance.get(name, "damaged") for name in ("label", "recipe"))
        groups.setdefault(f"{entry.path.parent.name}/{label.replace('/', '_')}/{recipe[:8]}", []).append(
            entry
        )
    order = {stage: place for place, stage in enumerate(STAGES)}
    return dict(sorted(groups.items(), key=lambda group: (order.get(group[0].split("/")[0], -1), group[0])))


def _list(_: Store, entries: Sequence[Entry], __: Namespace, console: Console) -> int:
    total, lines = 0, [f"{'size':>10} {'chunks':>6} {'rows':>6}  {'made':<10}  entry, model"]
    for name, chunks in _grouped(entries).items():
        origin, size = chunks[-1].provenance, sum(chunk.size for chunk in chunks)
        # Runs of different sizes leave chunks that overlap.
        rows = len({row for chunk in chunks for row in chunk.provenance.get("row_hashes", [])}) or "–"
        made, model = origin.get("created", "?")[:10], origin.get("model_name", "?")
        lines.append(f"{decimal(size):>10} {len(chunks):>6} {rows:>6}  {made:<10}  {name}, {model}")
        total += size
    print(printable("\n".join(lines)))  # A rich table of a large store takes seconds.
    print_text(console, f"{len(entries)} entries, {decimal(total)}.", "bold")
    return 0


def _verify(opened: Store, entries: Sequence[Entry], _: Namespace, console: Console) -> int:
    broken = upkeep.damaged(entries)
    for entry, damage in broken:
        print_text(console, f"{entry.path.relative_to(opened.root)}: {damage}", "red")
    cure = " `run` recomputes those that it needs, and `store gc` deletes them." if broken else ""
    print_text(console, f"{len(entries)} entries, {len(broken)} damaged.{cure}", "bold")
    return 1 if broken else 0


def _collect(opened: Store, entries: Sequence[Entry], parsed: Namespace, console: Console) -> int:
    filtered = parsed.stage or parsed.model.name or parsed.older_than is not None
    doomed = (
        {e.path: e.provenance.get("label", "damaged") for e in entries}
        if filtered
        else dict(upkeep.garbage(opened))
    )
    sizes = {folder: upkeep.size_of(folder) for folder in doomed}
    rows = [(folder.relative_to(opened.root), why, decimal(sizes[folder])) for folder, why in doomed.items()]
    if rows:
        console.print(table(("folder", "what", "size"), rows))
    if parsed.yes:
        upkeep.delete(doomed)
    amount = f"{len(rows)} folders, {decimal(sum(sizes.values()))}"
    print_text(
        console, f"Deleted {amount}." if parsed.yes else f"Would delete {amount}. Add --yes to do so.", "bold"
    )
    return 0


def _export(_: Store, entries: Sequence[Entry], parsed: Namespace, console: Console) -> int:
    groups = _grouped([entry for entry in entries if parsed.stage or entry.path.parent.name in _ACTIVATIONS])
    if not groups:
        raise MoralpathError("The store holds no such activations.")
    if (out := local_path(parsed.out, "--out")).exists():
        raise MoralpathError(f"{out} exists. Choose another --out, or delete it.")
    upkeep.export(groups, out)
    print_text(console, f"Wrote {out}.")
    return 0


_ACTIONS = {"ls": _list, "verify": _verify, "gc": _collect, "export": _export}
