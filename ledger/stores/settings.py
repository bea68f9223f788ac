"""A ledger's folder says where its stores are."""

from pathlib import Path
from typing import Literal

import msgspec

from ...circuits.errors import InputError
from ...circuits.files import read_capped

SETTINGS, PUBLIC_KEY = "ledger.json", "log.pub"


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Each store that is None lies in the folder."""

    version: Literal[1] = 1
    database: str | None = None  # a postgresql:// URL
    blobs: str | None = None  # an fsspec URL
    vault: str | None = None  # Vault's address
    vault_name: str = "zkunlearn"


def read_settings(folder: Path) -> Settings:
    """Of an existing ledger."""
    if not (folder / SETTINGS).exists():
        raise InputError(f"{folder} is not a ledger; `zkunlearn ledger init` makes one")
    try:
        text = read_capped(folder / SETTINGS, 2**16).decode("utf-8-sig")
        return msgspec.json.decode(text, type=Settings)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise InputError(f"{folder / SETTINGS} is damaged or too new: {error}") from None
