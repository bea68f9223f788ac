"""Means over seeds, and rows of a table."""

from collections.abc import Sequence

import numpy as np
from scipy import stats


def mean(values: Sequence[float], digits: int = 1, scale: float = 100) -> str:
    """With the half-width of Student's 95% interval."""
    found = scale * np.asarray(values, float)
    half = stats.t.ppf(0.975, len(found) - 1) * stats.sem(found)
    return f"{found.mean():.{digits}f} ± {half:.{digits}f}"


def row(*cells: object) -> None:
    """Print one."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    """Start a table."""
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
