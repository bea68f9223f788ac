"""The report's pictures, as data URLs. Their text is drawn as shapes."""

import base64
import io
from itertools import cycle
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .auditing import Audit, Finding
from .comparing import Comparison
from .estimates import Reading
from .findings import Status
from .reconstruction import Pictures

COLOURS = {Status.LEAK: "#b3261e", Status.NONE: "#1b6ca8", Status.INCONCLUSIVE: "#77706a"}
_INK, _CLEAN = "#1f1f1f", "#2e7d32"
_PANELS = {
    "share": "Forgotten records that come out right",
    "auc": "Telling them from unseen records (AUC)",
    "information": "Information, as a share of the most possible",
}
_STANDARD = "standard verdict", "o", _INK, {"markerfacecolor": "white"}
_RETRAINED = "retrained", "^", _CLEAN, {}
_STYLE: Any = {"font.size": 10, "axes.spines.top": False, "axes.spines.right": False}


@mpl.rc_context(_STYLE)
def dumbbells(audit: Audit) -> str | None:
    """For each attack, from the standard verdict to what the attack recovers."""
    panels = [
        (rows, audit.standard(metric), title)
        for metric, title in _PANELS.items()
        if (rows := [f for f in audit.findings if f.attack.metric == metric and f.result.after])
    ]
    if not panels:
        return None
    heights = [len(rows) + 0.3 for rows, _, _ in panels]
    figure = Figure((5.6, 1.7 + 0.5 * sum(heights) + 0.4 * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for (axes,), (rows, standard, title) in zip(grid, panels, strict=True):
        for place, finding in enumerate(rows):
            start = standard or finding.result.unseen
            _dumbbell(axes, -place, finding, start.value if start else None)
        if standard and audit.certificate:
            axes.axvline(standard.value, color=_INK, linestyle=":", linewidth=1, zorder=0)
            axes.axvspan(
                standard.value,
                1.03,
                facecolor="none",
                edgecolor="#e6e1dc",
                hatch="//",
                zorder=-1,
                linewidth=0,
            )
        axes.set(xlim=(-0.03, 1.03), ylim=(0.55 - len(rows), 0.75), yticks=[])
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.spines.left.set_visible(False)
    figure.legend(
        handles=_legend(audit), loc="outside lower center", ncols=2, frameon=False, fontsize=9
    )
    return _url(figure)


def _dumbbell(axes: Any, y: float, finding: Finding, start: float | None) -> None:
    result, colour = finding.result, COLOURS[finding.result.status]
    assert result.after is not None
    assert result.original is not None
    found, backing = result.after, {"facecolor": "white", "linewidth": 0, "pad": 1}
    axes.text(
        -0.02, y + 0.3, f"{finding.attack.title}: {result.status}", color=colour, bbox=backing
    )
    _bar(axes, y, colour, start, found, [reading.value for reading in result.retrained])
    axes.plot(result.original.value, y, "x", color=_INK, markersize=6)


def _bar(
    axes: Any, y: float, colour: str, start: float | None, found: Reading, clean: list[float]
) -> None:
    band = {"linewidth": 9, "alpha": 0.15, "solid_capstyle": "butt"}
    axes.plot([found.low, found.high], [y, y], color=colour, **band)
    if start is not None:
        axes.plot([start, found.value], [y, y], color=colour, linewidth=2.5)
        axes.plot(start, y, "o", markerfacecolor="white", markeredgecolor=_INK, markersize=8)
    axes.plot(found.value, y, "o", color=colour, markersize=7)
    axes.plot(clean, [y - 0.2] * len(clean), "^", color=_CLEAN, markersize=6)


def _legend(audit: Audit) -> list[Line2D]:
    edge = Line2D([], [], linestyle=":", color=_INK, label="the certificate's edge")
    return [
        _mark(*_STANDARD),
        _mark("under attack, with its interval", "o", COLOURS[Status.INCONCLUSIVE], {}),
        _mark("control that must leak", "x", _INK, {}),
        *([_mark(*_RETRAINED)] if audit.retrained else []),
        *([edge] if audit.certificate else []),
    ]


def _mark(label: str, marker: str, colour: str, more: dict[str, Any]) -> Line2D:
    return Line2D([], [], linestyle="", marker=marker, color=colour, label=label, **more)


@mpl.rc_context(_STYLE | {"text.parse_math": False})
def method_dumbbells(found: Comparison, metric: str) -> str | None:
    """For each method, from the standard verdict to the strongest attack."""
    lines = [(row.method, d) for row in found.rows for d in row.dumbbells if d.metric == metric]
    if not lines:
        return None
    figure = Figure((5.6, 1.3 + 0.33 * len(lines)), layout="constrained")
    axes = figure.subplots()
    for y, (_, line) in enumerate(lines):
        clean = [] if line.retrained is None else [line.retrained]
        _bar(
            axes,
            -y,
            COLOURS[line.status],
            line.standard,
            Reading(line.value, line.low, line.high),
            clean,
        )
    axes.set_yticks(range(0, -len(lines), -1), [name for name, _ in lines])
    axes.set(xlim=(-0.03, 1.03), ylim=(0.4 - len(lines), 0.6))
    axes.set_title(_PANELS[metric], loc="left", fontsize=11, fontweight="bold")
    marks = [
        _STANDARD,
        _RETRAINED,
        *((str(status), "o", colour, {}) for status, colour in COLOURS.items()),
    ]
    figure.legend(
        handles=[_mark(*mark) for mark in marks],
        loc="outside lower center",
        ncols=3,
        frameon=False,
        fontsize=9,
    )
    return _url(figure)


@mpl.rc_context(_STYLE)
def roc_curves(audit: Audit) -> str | None:
    """On log axes, where the few records that an attacker is sure of show."""
    curves = [(f.attack.title, f.result.after.roc) for f in audit.findings if f.result.after]
    if not (curves := [(title, roc) for title, roc in curves if roc]):
        return None
    figure = Figure((5.6, 4.6), layout="constrained")
    axes, least = figure.subplots(), min(roc[0][0] for _, roc in curves) / 1.5
    for (title, roc), style in zip(curves, cycle(("-", "--", "-."))):
        axes.loglog([x for x, _ in roc], [max(y, least / 2) for _, y in roc], style, label=title)
    axes.loglog([least, 1], [least, 1], ":", color=_INK, linewidth=1, label="Guessing")
    axes.set(xlim=(least, 1), ylim=(least, 1.1), xlabel="False positives", ylabel="True positives")
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return _url(figure)


def reconstructions(pictures: Pictures) -> str:
    """The records above, and their nearest reconstructions below."""
    count = len(pictures.records)
    figure = Figure((0.7 * count, 1.5), layout="constrained")
    grid = figure.subplots(2, count, squeeze=False)
    for axes, image in zip(grid.flat, [*pictures.records, *pictures.reconstructions], strict=True):
        axes.imshow(image.squeeze(), cmap="gray", vmin=0, vmax=1, interpolation="none")
        axes.set_axis_off()
    return _url(figure)


def _url(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
