"""A logged chain as an evidence folder."""

from collections.abc import Callable
from pathlib import Path

from ..circuits import evidence
from ..circuits.envelope import parse
from ..circuits.files import write_new
from ..circuits.records import Certificate
from .messages import ModelStatus


def write_evidence(model: ModelStatus, read: Callable[[str], bytes], folder: Path) -> None:
    """Fill an empty folder. `read` gives a record by its digest."""
    write_new(folder / evidence.ENROLLMENT, read(model.enrollment))
    for step, digest in enumerate(model.chain, start=1):
        certificate = read(digest)
        for number, request in enumerate(parse(certificate, Certificate).header.requests, start=1):
            write_new(folder / evidence.request_name(step, number), read(request))
        write_new(folder / evidence.certificate_name(step), certificate)
