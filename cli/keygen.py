"""`zkunlearn keygen`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from .console import say


def keygen(file: Annotated[Path, Argument(metavar="FILE", help="A new file.")]) -> None:
    """Make an Ed25519 key: FILE is private, and FILE.pub is for others."""
    from ..circuits import keys

    say(f"Public key {keys.keygen(file)} is in {file}.pub. Keep {file} secret.")
