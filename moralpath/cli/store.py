"""Implements the commands `store ls`, `store verify`, `store gc` and `store export`."""

from collections import defaultdict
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

_ACTIVATION_STAGES = ("heads", "residuals", "gradients")


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the action, and the options that select entries."""
    add = parser.add_argument
    add("action", choices=["ls", "verify", "gc", "export"], help="What to do with the store.")
    add("--store", default="store", metavar="DIR", help="The store's folder.")
    add("--stage", choices=STAGES, metavar="NAME", help="Take only this stage's entries.")
    add("--model.name", metavar="NAME", help="Take only this model's entries.")
    add("--older_than", "--older-than", type=float, metavar="DAYS", help="Take only entries this old.")
    add("--yes", action="store_true", help="Make gc delete what it lists.")
    add("--out", default="activations.h5", metavar="FILE", help="The HDF5 file that export writes.")


def main(parsed: Namespace) -> int:
    """List, verify, clean or export a store."""
    if parsed.model.name is not None and not parsed.model.name.strip():
        raise MoralpathError("--model.name is empty.")
    if parsed.older_than is not None and not parsed.older_than >= 0:
        raise MoralpathError("--older_than must be 0 or more days.")
    store = Store(parsed.store)
    if not store.exists and not store.entries():
        raise MoralpathError(f"There is no store in {store.root}.")
    entries = [entry for entry in store.entries(parsed.stage or "*") if _is_selected(entry, parsed)]
    match parsed.action:
        case "ls":
            _list(entries)
        case "verify":
            return _verify(store, entries)
        case "gc":
            _collect_garbage(store, entries, parsed)
        case "export":
            _export(entries, parsed)
    return 0


def _is_selected(entry: Entry, parsed: Namespace) -> bool:
    if parsed.model.name and entry.provenance.get("model_name") != parsed.model.name:
        return False
    created = entry.provenance.get("created")
    if parsed.older_than is None or not created:
        return parsed.older_than is None
    return (datetime.now(UTC) - datetime.fromisoformat(created)).total_seconds() >= parsed.older_than * 86400


def _chunks_by_job(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Returns each job's entries in the order of their rows, with the jobs in the order of their stages."""
    jobs = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.provenance.get("rows") or []):
        label = entry.provenance.get("label", "damaged").replace("/", "_")
        recipe = entry.provenance.get("recipe", "damaged")
        jobs[f"{entry.path.parent.name}/{label}/{recipe[:8]}"].append(entry)
    order = {stage: index for index, stage in enumerate(STAGES)}
    names = sorted(jobs, key=lambda name: (order.get(name.split("/")[0], -1), name))
    return {name: jobs[name] for name in names}


def _list(entries: Sequence[Entry]) -> None:
    # A rich table of a large store takes seconds, so these are plain lines.
    print(f"{'size':>10} {'chunks':>6} {'rows':>6}  {'made':<10}  entry, model")
    total = 0
    for name, chunks in _chunks_by_job(entries).items():
        size = sum(chunk.size for chunk in chunks)
        # Runs of different sizes leave chunks that overlap.
        rows = len({row for chunk in chunks for row in chunk.provenance.get("row_hashes", [])}) or "–"
        date = chunks[-1].provenance.get("created", "?")[:10]
        model = chunks[-1].provenance.get("model_name", "?")
        print(printable(f"{decimal(size):>10} {len(chunks):>6} {rows:>6}  {date:<10}  {name}, {model}"))
        total += size
    print_text(Console(), f"{len(entries)} entries, {decimal(total)}.", "bold")


def _verify(store: Store, entries: Sequence[Entry]) -> int:
    console = Console()
    damaged = upkeep.damaged(entries)
    for entry, damage in damaged:
        print_text(console, f"{entry.path.relative_to(store.root)}: {damage}", "red")
    advice = " `run` recomputes those that it needs, and `store gc` deletes them." if damaged else ""
    print_text(console, f"{len(entries)} entries, {len(damaged)} damaged.{advice}", "bold")
    return 1 if damaged else 0


def _collect_garbage(store: Store, entries: Sequence[Entry], parsed: Namespace) -> None:
    """Deletes the selected entries, or with no selection, the folders that no run can use."""
    if parsed.stage or parsed.model.name or parsed.older_than is not None:
        folders = {entry.path: entry.provenance.get("label", "damaged") for entry in entries}
    else:
        folders = dict(upkeep.garbage(store))
    sizes = {path: upkeep.size_of(path) for path in folders}
    console = Console()
    if folders:
        rows = [(path.relative_to(store.root), what, decimal(sizes[path])) for path, what in folders.items()]
        console.print(table(("folder", "what", "size"), rows))
    amount = f"{len(folders)} folders, {decimal(sum(sizes.values()))}"
    if parsed.yes:
        upkeep.delete(folders)
        print_text(console, f"Deleted {amount}.", "bold")
    else:
        print_text(console, f"Would delete {amount}. Add --yes to do so.", "bold")


def _export(entries: Sequence[Entry], parsed: Namespace) -> None:
    if not parsed.stage:
        entries = [entry for entry in entries if entry.path.parent.name in _ACTIVATION_STAGES]
    if not entries:
        raise MoralpathError("The store holds no such activations.")
    out = local_path(parsed.out, "--out")
    if out.exists():
        raise MoralpathError(f"{out} exists. Choose another --out, or delete it.")
    upkeep.export(_chunks_by_job(entries), out)
    print_text(Console(), f"Wrote {out}.")
