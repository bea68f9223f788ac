"""The paired attack stage: what a certificate does not cover."""

from .auditing import ATTACKS, Audit, Finding, audit, audit_release
from .findings import Result, Status
from .report import table, write_report
from .spot_check import spot_check

__all__ = [
    "ATTACKS",
    "Audit",
    "Finding",
    "Result",
    "Status",
    "audit",
    "audit_release",
    "spot_check",
    "table",
    "write_report",
]
