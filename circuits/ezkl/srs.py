"""The structured reference string. Whoever made one can forge proofs under it."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError
from ..files import StrPath, read_capped, replace_file
from ..machine import cache_folder
from ..progress import log

VARIABLE = "ZKUNLEARN_SRS"
DEFAULT_LOGROWS = 14
CEREMONY_URL = "https://kzg.ezkl.xyz/kzg{}.srs"
CEREMONY_SHA256 = {  # by log2 of the rows, as ezkl's source lists them
    10: "9705d450e5dfd06adb673705f7bc34418ec86339203198beceb2ae7f1ffefedb",
    11: "257fa566ed9bc0767d3e63e92b5e966829fa3347d320a32055dc31ee7d33f8a4",
    12: "28b151069f41abc121baa6d2eaa8f9e4c4d8326ddbefee2bd9c0776b80ac6fad",
    13: "d5d94bb25bdc024f649213593027d861042ee807cafd94b49b54f1663f8f267d",
    14: "c09129f064c08ecb07ea3689a2247dcc177de6837e7d2f5f946e30453abbccef",
    15: "90807800a1c3b248a452e1732c45ee5099f38b737356f5542c0584ec9c3ebb45",
    16: "2a1a494630e71bc026dd5c0eab4c1b9a5dbc656228c1f0d48f5dbd3909b161d3",
}


@dataclass(frozen=True)
class Srs:
    """A file's contents, held so that the bytes that were hashed are the ones in use."""

    data: bytes = field(repr=False)

    @property
    def logrows(self) -> int:
        """Its circuits have 2^logrows rows."""
        return int.from_bytes(self.data[:4], "little")

    @property
    def digest(self) -> bytes:
        """SHA-256."""
        return hashlib.sha256(self.data).digest()

    @property
    def from_ceremony(self) -> bool:
        """Whether it is one of the public ceremony's files."""
        return is_ceremony(self.digest, self.logrows)


def is_ceremony(digest: bytes, logrows: int) -> bool:
    """Whether this is the hash of the public ceremony's file for that size."""
    return digest.hex() == CEREMONY_SHA256.get(logrows)


def given_srs(path: StrPath | None) -> Srs | None:
    """The file that the user names, as an argument or in the environment."""
    if not (path := path or os.environ.get(VARIABLE)):
        return None
    srs = Srs(read_capped(Path(path), _file_size(max(CEREMONY_SHA256))))
    if srs.logrows not in CEREMONY_SHA256 or len(srs.data) != _file_size(srs.logrows):
        raise InputError(f"{path} is not an SRS; give one of ezkl's for 2^10 to 2^16 rows")
    return srs


def ceremony_srs(logrows: int = DEFAULT_LOGROWS) -> Srs:
    """The public ceremony's file: downloaded once, and checked at every use."""
    path, size = cache_folder("ezkl") / f"kzg{logrows}.srs", _file_size(logrows)
    if path.is_file() and path.stat().st_size == size:
        srs = Srs(path.read_bytes())
        if srs.from_ceremony:
            return srs
    url = CEREMONY_URL.format(logrows)
    srs = Srs(_download(url, size))
    if not srs.from_ceremony or srs.logrows != logrows:
        raise InputError(f"{url} is not the ceremony's file; get it elsewhere and give it as --srs")
    replace_file(path, srs.data)
    return srs


def _download(url: str, size: int) -> bytes:
    import httpx2  # a verifier that has the file stays off the network

    log.info("Downloading %s", url)
    data = bytearray()
    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=30) as response:
            for piece in response.raise_for_status().iter_bytes():
                data += piece
                if len(data) > size:
                    break
    except httpx2.HTTPError as error:
        advice = "copy it here and give it as --srs"
        raise InputError(f"cannot download {url} ({type(error).__name__}); {advice}") from error
    return bytes(data)


def _file_size(logrows: int) -> int:
    """The size, two points of G1 for each row, and two of G2."""
    return 4 + 2 * 64 * 2**logrows + 2 * 128
