"""The files of an evidence folder."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .envelope import MAX_RECORD_BYTES
from .errors import Check, InputError, require
from .files import read_capped

ENROLLMENT = "enrollment.zku"
MAX_STEPS = 999_999


def certificate_name(step: int) -> str:
    """The file of a chain's certificate; the first is step 1."""
    return f"{step:06}-certificate.zku"


def request_name(step: int, number: int) -> str:
    """The file of a request that a step answers; the first is number 1."""
    return f"{step:06}-request-{number}.zku"


@dataclass(frozen=True)
class EvidenceFolder:
    """Hands out the bytes of a chain's records. It judges none of them."""

    path: Path

    def enrollment(self) -> bytes:
        """The chain's first record."""
        if not (self.path / ENROLLMENT).exists():
            raise InputError(f"{self.path} has no {ENROLLMENT}; give a workspace's evidence folder")
        return self._read(ENROLLMENT)

    def steps(self) -> range:
        """The steps up to the highest that has a certificate, so that a gap is noticed."""
        numbers = [
            int(match[1])
            for file in self.path.iterdir()
            if (match := re.fullmatch(r"([0-9]{6})-certificate\.zku", file.name)) and file.exists()
        ]
        return range(1, max(numbers, default=0) + 1)

    def certificate(self, step: int) -> bytes:
        """One step's certificate."""
        return self._read(certificate_name(step))

    def requests(self, step: int) -> Iterator[bytes]:
        """One step's requests, read as they are asked for."""
        number = 1
        while (self.path / request_name(step, number)).exists():
            yield self._read(request_name(step, number))
            number += 1

    def _read(self, name: str) -> bytes:
        require((self.path / name).exists(), Check.LINK, f"the evidence lacks {name}")
        return read_capped(self.path / name, MAX_RECORD_BYTES)
