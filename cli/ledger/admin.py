"""The integrator's commands on the ledger itself."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...circuits.errors import InputError
from ..console import say
from .access import Folder, embedded


def init(
    folder: Folder,
    database: Annotated[
        str | None, Option(metavar="URL", help="A postgresql:// URL. [default: SQLite]")
    ] = None,
    blobs: Annotated[
        str | None, Option(metavar="URL", help="An fsspec URL for ciphertext. [default: LEDGER]")
    ] = None,
    vault: Annotated[
        str | None, Option(metavar="URL", help="Keep keys in this Vault, with VAULT_TOKEN.")
    ] = None,
    vault_name: Annotated[
        str, Option(metavar="NAME", help="Names the two engines in Vault.")
    ] = "zkunlearn",
    origin: Annotated[
        str | None, Option(metavar="NAME", help="The log's name, such as example.com/log.")
    ] = None,
) -> None:
    """Make a ledger."""
    from ...ledger import Ledger, Settings

    with Ledger.create(folder, Settings(1, database, blobs, vault, vault_name), origin=origin):
        say(f"Made the ledger {folder}. Publish its log's key, {folder / 'log.pub'}.")


def serve(
    folder: Folder,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8400,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", exists=True)] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", exists=True)] = None,
    behind_proxy: Annotated[
        bool, Option("--behind-proxy", help="Something in front provides TLS.")
    ] = False,
    models: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="The files that remote operators may name. [default: LEDGER/models]"
        ),
    ] = None,
) -> None:
    """Serve the HTTP API and the public log. Several servers may share one ledger."""
    from ...ledger.web import serving

    if (tls_cert is None) != (tls_key is None):
        raise InputError("give both --tls-cert and --tls-key")
    tls = (tls_cert, tls_key) if tls_cert and tls_key else None
    with embedded(folder) as ledger:
        serving.serve(ledger, host, port, tls=tls, behind_proxy=behind_proxy, recipes=models)


def rotate_keys(folder: Folder) -> None:
    """Wrap all record keys anew, so that older backups of the key store open nothing."""
    with embedded(folder) as ledger:
        ledger.rotate_keys()
    say("Rotated. Older backups of the key store cannot be restored any more: take a new one.")


def recover(
    folder: Folder,
    new_log: Annotated[
        bool,
        Option(
            "--new-log",
            help="Give up all that a restored database has lost, and go on under a new log key.",
        ),
    ] = False,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Erase the records that a restored key store has lost.")
    ] = False,
) -> None:
    """Replay all erasures after a backup has been restored, and remove what is left over."""
    with embedded(folder) as ledger:
        found = ledger.recover(new_log=new_log, accept_loss=accept_loss)
    say(f"Destroyed {found.stray_keys} stray key(s) and {found.stray_blobs} stray blob(s).")
    if new_log:
        say(f"Publish the new {folder / 'log.pub'}. The old key is beside it.")
    if found.keyless_records and not found.erased:
        raise InputError(
            f"{found.keyless_records} record(s) have no key; restore a newer backup of the key "
            "store and run this again, or give --accept-loss"
        )
    if found.keyless_records:
        say(f"Erased {found.keyless_records} record(s) that had no key.")


def create(
    folder: Folder,
    scope: Annotated[
        list[str], Option(help="write, read, erase, train or operate. May be repeated.")
    ],
    name: Annotated[str, Option(help="Whose it is, for `token list`.")] = "",
) -> None:
    """Print a new token. It is stored only as a hash."""
    with embedded(folder) as ledger:
        say(ledger.tokens.create([part for text in scope for part in text.split(",")], name))


def show(folder: Folder) -> None:
    """List the tokens: id, scopes and name."""
    with embedded(folder) as ledger:
        say(*(f"{t.id}  {','.join(t.scopes)}  {t.name}" for t in ledger.tokens.all()))


def revoke(folder: Folder, token_id: Annotated[str, Argument(metavar="ID")]) -> None:
    """End a token at once."""
    with embedded(folder) as ledger:
        ledger.tokens.revoke(token_id)
    say(f"Revoked {token_id}.")
