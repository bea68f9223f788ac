"""Record keys in Vault: groups of them in a KV engine, each wrapped by the transit engine.

The KV engine keeps one version of each secret, and a group is replaced only if it is still the
version that was read. So a writer that has lost the ledger's lock cannot put a destroyed key back.
"""

import base64
import contextlib
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any

import hvac
import hvac.exceptions

from ...circuits.errors import InputError
from ..addresses import check_private
from ..errors import Unavailable
from .keys import KEY_BYTES, Mark, Place

_GROUP = 250
_ID_BYTES = 16
_MOUNT_TRIES = 100


class VaultKeys:
    """Uses the engines at `<name>-keys` and `<name>-wrapping`. The token is Vault's VAULT_TOKEN."""

    def __init__(self, address: str, name: str) -> None:
        check_private(address, "Vault's token and the keys")
        self._client: Any = hvac.Client(url=address)
        self._kv, self._transit = f"{name}-keys", f"{name}-wrapping"

    def create(self) -> None:
        """Mount the two engines."""
        with _errors():
            mounts = self._client.sys.list_mounted_secrets_engines()["data"]
            if f"{self._kv}/" in mounts or f"{self._transit}/" in mounts:
                raise InputError(f"Vault has {self._kv} already; choose another --vault-name")
            self._client.sys.enable_secrets_engine("kv", self._kv, options={"version": "2"})
            self._client.sys.enable_secrets_engine("transit", self._transit)
        for patience in range(_MOUNT_TRIES, -1, -1):  # a new KV engine takes a moment to start
            with contextlib.suppress(*([Unavailable] if patience else [])):
                self._post(f"{self._kv}/config", max_versions=1)
                break
            time.sleep(0.1)
        # Otherwise, encrypting under a deleted key's name silently makes a new key.
        self._post(f"{self._transit}/config/keys", disable_upsert=True)
        self._post(f"{self._transit}/keys/records", type="aes256-gcm96")

    def reserve(self, count: int) -> list[int]:
        """A slot is a group, with a random number."""
        groups = [secrets.randbits(62) for _ in range(0, count, _GROUP)]
        return [groups[k // _GROUP] for k in range(count)]

    def add(self, places: Sequence[Place], keys: Sequence[bytes]) -> None:
        """Fill the groups that were just reserved."""
        by_record = dict(zip((record for record, _ in places), keys, strict=True))
        for group, records in _grouped(places):
            self._store(group, {record: by_record[record] for record in records}, 0)

    def get(self, places: Sequence[Place]) -> list[bytes | None]:
        """Each key, or None where it is gone."""
        groups = {group: self._load(group)[0] for group, _ in _grouped(places)}
        return [groups[group].get(record) for record, group in places]

    def destroy(self, places: Sequence[Place]) -> None:
        """Store each group again without these keys."""
        for group, records in _grouped(places):
            held, version = self._load(group)
            if not records.isdisjoint(held):
                self._store(group, {r: held[r] for r in held.keys() - records}, version)

    def places(self) -> Iterator[Place]:
        """Of all keys."""
        return ((record, group) for group in self._groups() for record in self._load(group)[0])

    def rotate(self) -> None:
        """Wrap all groups under a new version of the transit key, and trim the older ones away."""
        key = f"{self._transit}/keys/records"
        self._post(f"{key}/rotate")
        version = self._get(key)["latest_version"]
        for group in self._groups():
            self._store(group, *self._load(group))
        self._post(f"{key}/config", min_decryption_version=version, min_encryption_version=version)
        self._post(f"{key}/trim", min_available_version=version)

    def mark(self) -> Mark:
        """The mark."""
        return Mark.decode(self.secret("mark"))

    def set_mark(self, mark: Mark) -> None:
        """Replace the mark."""
        self.set_secret("mark", mark.encode())

    def secret(self, name: str) -> bytes:
        """One of the ledger's own secrets."""
        if (found := self._get(f"{self._kv}/data/secrets/{name}")) is None:
            raise Unavailable(f"Vault lacks the ledger's {name}; restore it from a backup")
        return bytes.fromhex(found["data"]["value"])

    def set_secret(self, name: str, value: bytes) -> None:
        """Store one."""
        self._post(f"{self._kv}/data/secrets/{name}", data={"value": value.hex()})

    def _groups(self) -> list[int]:
        with _errors():
            listed = self._client.list(f"{self._kv}/metadata/groups")
        return [int(name) for name in listed["data"]["keys"]] if listed else []

    def _load(self, group: int) -> tuple[dict[str, bytes], int]:
        """A group's keys, and its version."""
        if (found := self._get(f"{self._kv}/data/groups/{group}")) is None:
            return {}, 0
        wrapped, version = found["data"]["wrapped"], found["metadata"]["version"]
        opened = self._post(f"{self._transit}/decrypt/records", ciphertext=wrapped)
        data, size = base64.b64decode(opened["data"]["plaintext"]), _ID_BYTES + KEY_BYTES
        cells = (data[at : at + size] for at in range(0, len(data), size))
        return {cell[:_ID_BYTES].hex(): cell[_ID_BYTES:] for cell in cells}, version

    def _store(self, group: int, keys: dict[str, bytes], version: int) -> None:
        if not keys:
            with _errors():
                self._client.delete(f"{self._kv}/metadata/groups/{group}")
            return
        data = base64.b64encode(
            b"".join(bytes.fromhex(r) + key for r, key in keys.items())
        ).decode()
        wrapped = self._post(f"{self._transit}/encrypt/records", plaintext=data)["data"]
        value = {"wrapped": wrapped["ciphertext"]}
        self._post(f"{self._kv}/data/groups/{group}", data=value, options={"cas": version})

    def _get(self, path: str) -> Any:
        with _errors():
            found = self._client.read(path)
        return found and found["data"]

    def _post(self, path: str, **data: object) -> Any:
        with _errors():
            return self._client.write_data(path, data=data)


def _grouped(places: Sequence[Place]) -> Iterator[tuple[int, set[str]]]:
    for group, members in groupby(sorted(places, key=itemgetter(1)), itemgetter(1)):
        yield group, {record for record, _ in members}


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except (hvac.exceptions.VaultError, OSError) as error:
        cause = " ".join(str(error).split())[:200]
        raise Unavailable(f"Vault failed; check its address and VAULT_TOKEN ({cause})") from error
