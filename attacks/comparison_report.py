"""A comparison as a page, as JSON, and as a short table."""

import json
from dataclasses import asdict

from ..circuits.files import StrPath, replace_file
from ..circuits.receipts import timestamp
from . import figures
from .comparing import Comparison
from .report import rendered, report_paths
from .trials import Row

MARK = b"zkunlearn comparison"


def write_comparison(found: Comparison, page: StrPath, *, title: str = "") -> None:
    """One self-contained page, and the JSON beside it. Neither holds any record."""
    page, data = report_paths(page, MARK)
    rows = [asdict(row) | {"cost": found.cost(row)} for row in found.rows]
    record = {"format": MARK.decode(), "version": 1, "title": title, "time": timestamp()}
    record |= asdict(found) | {"rows": rows}
    pictures = [figures.method_dumbbells(found, metric) for metric in ("share", "auc")]
    html = rendered(
        "comparison.html",
        found=found,
        title=title,
        time=record["time"],
        pictures=pictures,
        cost=_cost,
    )
    replace_file(page, html, 0o644)
    replace_file(data, json.dumps(record, indent=1, default=str).encode(), 0o644)


def table(found: Comparison) -> list[str]:
    """For a terminal."""
    lines = [f"{'Method':<14}{'Guarantee':<13}{'Accuracy':>8}{'Cost':>8}{'Leaks':>7}  Audit"]
    for row in found.rows:
        if row.guarantee is None:
            lines.append(f"{row.method:<14}stopped: {row.problem}")
        else:
            numbers = f"{row.accuracy:>8.1%}{_cost(found, row):>8}"
            audited = f"{len(row.leaks):>7}  {row.conclusion}"
            lines.append(f"{row.method:<14}{row.guarantee.kind:<13}{numbers}{audited}")
    return [*lines, f"The accuracy was {found.accuracy_before:.1%}. A cost of 1 is retraining's."]


def _cost(found: Comparison, row: Row) -> str:
    return "-" if (cost := found.cost(row)) is None else f"{float(f'{cost:.2g}'):g}"
