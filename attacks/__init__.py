"""The paired attack stage: what a certificate does not cover."""

from .auditing import Audit, Finding, audit, audit_release
from .catalog import ATTACKS
from .comparing import Comparison, compare
from .comparison_report import write_comparison
from .findings import Conclusion, Result, Status
from .report import table, write_report
from .spot_check import SpotCheck, spot_check

__all__ = [
    "ATTACKS",
    "Audit",
    "Comparison",
    "Conclusion",
    "Finding",
    "Result",
    "SpotCheck",
    "Status",
    "audit",
    "audit_release",
    "compare",
    "spot_check",
    "table",
    "write_comparison",
    "write_report",
]
