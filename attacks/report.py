"""An audit as a page, as JSON, and as a short table."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jinja2

from ..circuits.errors import InputError
from ..circuits.files import StrPath, replace_file
from ..circuits.receipts import timestamp
from . import figures
from .auditing import Audit
from .estimates import LEVEL, Reading
from .findings import Conclusion, Metric, Status

_MARK = b"zkunlearn audit"


def report_paths(page: StrPath, mark: bytes = _MARK) -> tuple[Path, Path]:
    """The page's path and the JSON's. Only an earlier report may be in their place."""
    page = Path(page)
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"name the report {page.stem}.html")
    for path in (paths := (page, page.with_suffix(".json"))):
        if path.exists():
            with path.open("rb") as file:
                if (start := file.read(400)) and mark not in start:
                    raise InputError(
                        f"{path} exists already, and is no report; choose another name"
                    )
    page.parent.mkdir(parents=True, exist_ok=True)
    return paths


def write_report(audit: Audit, page: StrPath, *, title: str = "", pictures: bool = False) -> None:
    """One self-contained page, and the JSON beside it. Only `pictures` puts records in the page."""
    page, data = report_paths(page)
    shown = audit["reconstruction"].pictures if pictures else None
    html = rendered(
        "report.html",
        audit=audit,
        title=title,
        time=(time := timestamp()),
        Status=Status,
        Conclusion=Conclusion,
        level=f"{LEVEL:.1%}",
        spread=_spread,
        dumbbells=figures.dumbbells(audit),
        roc=figures.roc_curves(audit),
        pictures=shown and figures.reconstructions(shown),
    )
    replace_file(page, html, 0o600 if shown else 0o644)
    replace_file(data, json.dumps(as_json(audit, title, time), indent=1).encode(), 0o644)


def rendered(template: str, **given: Any) -> bytes:
    """A page, in which all text is escaped."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(template).render(value=_value, **given).encode(errors="replace")


def as_json(audit: Audit, title: str, time: str) -> dict[str, Any]:
    """Figures over many records, and nothing of any one."""
    findings = []
    for finding in audit.findings:
        attack = {key: getattr(finding.attack, key) for key in ("name", "title", "holds", "metric")}
        result = asdict(replace(finding.result, pictures=None))
        del result["pictures"]
        findings.append(attack | result | {"seconds": round(finding.seconds, 1)})
    return {
        "format": _MARK.decode(),
        "version": 1,
        "title": title,
        "time": time,
        "certificate": audit.certificate and audit.certificate.head,
        "enrollment": audit.certificate and audit.certificate.enrollment,
        "conclusion": audit.conclusion,
        "reason": audit.reason,
        "leak_found": bool(audit.leaks),
        "whole_class": audit.whole_class,
        "classes": audit.classes,
        "records": asdict(audit.counts),
        "level": LEVEL,
        "findings": findings,
    }


def table(audit: Audit) -> list[str]:
    """For a terminal."""
    rows: list[tuple[str, ...]] = [("Attack", "Control", "After", "Retrained", "Result")]
    for finding in audit.findings:
        result, metric = finding.result, finding.attack.metric
        values = (_value(reading, metric) for reading in (result.original, result.after))
        cause = result.reason if result.status == Status.NOT_RUN else result.doubt
        why = f": {cause}" if cause else ""
        rows.append(
            (
                finding.attack.title,
                *values,
                _spread(result.retrained, metric),
                f"{result.status}{why}",
            )
        )
    lines = ["{:<27}{:>9}{:>10}{:>14}  {}".format(*row) for row in rows]
    for when, found in audit["perplexity"].details.items():
        lines.append(
            "Perplexity {}: {forget:.1f} forgotten, {unseen:.1f} unseen".format(when, **found)
        )
    return [*lines, audit.summary]


def _value(reading: Reading | float | None, metric: Metric) -> str:
    if reading is None:
        return "-"
    number = reading.value if isinstance(reading, Reading) else reading
    return f"{number:.2f}" if metric == "auc" else f"{number:.0%}"


def _spread(readings: list[Reading], metric: Metric) -> str:
    values = sorted(reading.value for reading in readings)
    return " to ".join(dict.fromkeys(_value(v, metric) for v in values[:1] + values[-1:])) or "-"
