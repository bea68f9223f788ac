"""Anchoring the log, and the auditor's check."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ...circuits.errors import InputError
from ...circuits.files import read_capped, replace_file
from ..console import say
from .access import Folder, LogKey, Where, check_new, embedded, read_log

_RPC = Option(metavar="URL", envvar="ZKUNLEARN_RPC", help="An EVM node's JSON-RPC URL.")


def anchor(
    folder: Folder,
    rpc: Annotated[str, _RPC],
    account: Annotated[Path, Option(metavar="FILE", help="The owner's private key, as hex.")],
    contract: Annotated[str | None, Option(metavar="ADDRESS", help="The log's contract.")] = None,
    deploy: Annotated[bool, Option("--deploy", help="Deploy a new contract first.")] = False,
) -> None:
    """Put the log's newest checkpoint on an EVM chain."""
    from ...ledger.anchoring import Anchor

    if deploy == (contract is not None):
        raise InputError("give --deploy the first time, and --contract after that")
    with embedded(folder) as ledger:
        key = ledger.key
        chain = Anchor(rpc, contract, key) if contract else Anchor.deploy(rpc, account, key)
        say(f"Contract {chain.address}")
        say(f"Anchored the log at {chain.publish(ledger.log_file, account).size:,} entries.")


def audit(
    where: Where,
    key: LogKey,
    since: Annotated[
        Path | None, Option(metavar="FILE", help="A checkpoint that you saved earlier.")
    ] = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Save today's checkpoint.")] = None,
    rpc: Annotated[str | None, _RPC] = None,
    contract: Annotated[str | None, Option(metavar="ADDRESS", help="The log's contract.")] = None,
) -> None:
    """Read the whole log, and check it against a saved checkpoint and against its anchors."""
    from ...circuits.tlog import notes

    check_new(None if save == since else save)
    log_key, saved, anchored = notes.LogKey.load(key), [], []
    if since is not None:
        note = read_capped(since, notes.MAX_NOTE_BYTES).decode("utf-8-sig", "replace")
        saved.append(notes.open_checkpoint(note.replace("\r\n", "\n"), log_key))
    if contract is not None:
        from ...ledger.anchoring import Anchor

        if rpc is None:
            raise InputError("--contract needs --rpc")
        anchored = Anchor(rpc, contract, log_key).checkpoints()
    log = read_log(where, log_key, *saved, *anchored)
    covered = max((checkpoint.size for checkpoint in anchored), default=0)
    say(
        f"VALID: {log.checkpoint.size:,} entries, all well formed, and one chain for each of "
        f"{len(log.chains)} model(s).",
        f"It extends your checkpoint of {saved[0].size:,} entries."
        if saved
        else "Not checked against an earlier checkpoint; give one with --since.",
        f"It extends all {len(anchored)} anchor(s), which cover {covered:,} entries."
        if contract
        else "Not checked against a chain; give --rpc and --contract.",
    )
    if save is not None:
        replace_file(save, log.note.encode(), 0o644)
