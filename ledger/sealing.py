"""A record's ciphertext: its commitment's blind and then its bytes, under a key of its own."""

import hashlib
import secrets
from collections.abc import Iterable, Iterator

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag

from ..circuits.receipts import record_commitment
from ..circuits.sumcheck.field import SCALAR_BYTES, random_scalar
from .errors import Unavailable


class Sealing:
    """A new record. Its id, key and blind come from the operating system, and from nothing else."""

    def __init__(self) -> None:
        self.id, self.key = secrets.token_hex(16), Cobblestone256Encryptor.generate_key()
        self.blind = f"{random_scalar():064x}"
        self.size = self.length = 0  # of the plaintext and the ciphertext
        self.digest, self.commitment = b"", ""

    def encrypt(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The ciphertext. The other fields are set when it has been read to its end."""
        for piece in self._pieces(chunks):
            self.length += len(piece)
            yield piece

    def _pieces(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        cipher, digest = Cobblestone256Encryptor(self.key, _context(self.id)), hashlib.sha256()
        yield cipher.update(bytes.fromhex(self.blind))
        for chunk in chunks:
            digest.update(chunk)
            self.size += len(chunk)
            yield cipher.update(chunk)
        yield cipher.finalize()
        self.digest = digest.digest()
        self.commitment = record_commitment(self.digest, self.blind)


def unseal(record: str, key: bytes, ciphertext: Iterable[bytes]) -> tuple[str, Iterator[bytes]]:
    """A record's blind and bytes. The last bytes come only once the end has been authenticated."""
    pieces = _decrypt(record, key, ciphertext)
    first = next(pieces)

    def data() -> Iterator[bytes]:
        yield first[SCALAR_BYTES:]
        yield from pieces

    return first[:SCALAR_BYTES].hex(), data()


def _decrypt(record: str, key: bytes, ciphertext: Iterable[bytes]) -> Iterator[bytes]:
    cipher, held = Cobblestone256Decryptor(key, _context(record)), b""
    try:
        for chunk in ciphertext:
            if plain := cipher.update(chunk):
                if held:
                    yield held
                held = plain
        yield held + cipher.finalize()
    except (InvalidTag, FileNotFoundError):
        raise Unavailable(f"the ciphertext of record {record} is damaged or missing") from None


def _context(record: str) -> bytes:
    return b"zkunlearn record 1\0" + record.encode()
