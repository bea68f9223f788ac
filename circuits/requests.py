"""Signing a request."""

import secrets

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from .envelope import seal
from .keys import public_hex
from .mask import Mask
from .records import Report, Request


def sign_request(
    mask: Mask, enrollment: str, follows: str, key: Ed25519PrivateKey, report: Report | None = None
) -> bytes:
    """A request's bytes. Its nonce keeps the digest from confirming a guess of the mask."""
    header = Request(
        public_hex(key.public_key()), enrollment, follows, secrets.token_hex(32), report
    )
    return seal(header, mask.encode(), key)
