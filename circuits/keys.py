"""Ed25519 keys: private ones in PEM files, public ones in PEM files or as 64 hex digits."""

import contextlib
import os
import re
import tempfile
from pathlib import Path

import platformdirs
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from .errors import InputError
from .files import StrPath, read_capped, write_new
from .progress import log

PrivateKey = Ed25519PrivateKey | StrPath | None
PublicKey = Ed25519PublicKey | StrPath

_MAX_KEY_BYTES = 4096


def keygen(path: StrPath) -> str:
    """Write a new private key to `path` and its public key to `path`.pub. Returns the latter."""
    private, public = Path(path), Path(f"{path}.pub")
    for file in (private, public):
        if file.exists():
            raise InputError(f"{file} exists already; choose another name for the new key")
    key = Ed25519PrivateKey.generate()
    save_private(key, private)
    encoding, layout = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    write_new(public, key.public_key().public_bytes(encoding, layout))
    return public_hex(key.public_key())


def save_private(key: Ed25519PrivateKey, path: Path) -> None:
    """Write a key that only its owner can read. It appears whole, and never over another file."""
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(pem)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)


def default_key_path() -> Path:
    """Where the user's own key lives."""
    return platformdirs.user_config_path("zkunlearn") / "key"


def private_key(key: PrivateKey) -> Ed25519PrivateKey:
    """A key, the key in a file or, for None, the user's own key, which is made on first use."""
    if isinstance(key, Ed25519PrivateKey):
        return key
    if key is None:
        key = default_key_path()
        if not key.exists():
            with contextlib.suppress(FileExistsError):  # another process made it first
                keygen(key)
                log.info("Made your key %s. Its public half is %s.pub", key, key)
    with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
        loaded = serialization.load_pem_private_key(read_capped(Path(key), _MAX_KEY_BYTES), None)
        if isinstance(loaded, Ed25519PrivateKey):
            return loaded
    raise InputError(f"{key} is no unencrypted Ed25519 private key; `zkunlearn keygen` makes one")


def public_hex(key: PublicKey) -> str:
    """A public key as evidence names it, from a key, its 64 hex digits or its file."""
    if isinstance(key, Ed25519PublicKey):
        return key.public_bytes_raw().hex()
    if isinstance(key, str) and re.fullmatch("[0-9a-fA-F]{64}", key):
        return key.lower()
    with contextlib.suppress(ValueError, UnsupportedAlgorithm):
        loaded = serialization.load_pem_public_key(read_capped(Path(key), _MAX_KEY_BYTES))
        if isinstance(loaded, Ed25519PublicKey):
            return public_hex(loaded)
    raise InputError(f"{key} is no Ed25519 public key; give a .pub file or 64 hex digits")
