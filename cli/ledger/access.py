"""Reaching a ledger, in its folder or at its URL. This is where its request maker is wired in."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ...circuits.errors import InputError

if TYPE_CHECKING:
    from ...circuits.tlog import notes
    from ...ledger import Ledger, LedgerApi, RequestOrder
    from ...verifier.log import CheckedLog

TOKEN_VARIABLE = "ZKUNLEARN_TOKEN"
_WHERE = f"The ledger's folder, or its URL with a token in {TOKEN_VARIABLE}."

Folder = Annotated[Path, Argument(metavar="LEDGER", help="The ledger's folder.")]
Where = Annotated[str, Argument(metavar="LEDGER", help=_WHERE)]
OptionalWhere = Annotated[str | None, Argument(metavar="[LEDGER]", help=_WHERE)]
Url = Annotated[str | None, Option("--url", metavar="URL", help="In the place of LEDGER.")]
LogKey = Annotated[str, Option("--key", metavar="PUB", help="The log's public key: log.pub.")]


def is_url(where: str) -> bool:
    """Whether this names a server."""
    return where.lower().startswith(("http://", "https://"))


def reach(where: str | None, url: str | None = None) -> "LedgerApi":
    """The ledger that the arguments name."""
    if (where is None) == (url is None):
        raise InputError("give either the ledger's folder or --url")
    if where is not None and not is_url(where):
        return embedded(Path(where))
    from ...ledger.web.client import Client

    return Client(where or url or "", os.environ.get(TOKEN_VARIABLE))


def read_log(where: str, key: "notes.LogKey | str", *earlier: "notes.Checkpoint") -> "CheckedLog":
    """A checked public log. The ledger may be somebody else's, so no token goes anywhere."""
    from ...ledger import Ledger, Settings
    from ...ledger.stores.settings import read_settings
    from ...ledger.web.client import Client
    from ...verifier import check_log

    if not is_url(where) and read_settings(Path(where)) != Settings():
        raise InputError(f"{where} names stores outside its folder; give its server's URL")
    with Client(where) if is_url(where) else Ledger(where) as ledger:
        return check_log(ledger.log_file, key, earlier)


def embedded(folder: Path) -> "Ledger":
    """The ledger in a folder."""
    from ...ledger import Ledger

    return Ledger(folder, _make_request)


def _make_request(order: "RequestOrder") -> bytes:
    from ...unlearning.erasing import make_request  # torch loads only if a model is owed

    return make_request(order)


def check_new(path: Path | None) -> None:
    """Refuse an output file now, rather than after something that cannot be undone."""
    if path is not None and path.exists():
        raise InputError(f"{path} exists already; choose another name")
    check_writable(path)


def check_writable(path: Path | None) -> None:
    """Likewise, for a file that may be replaced."""
    if path is not None and (path.is_dir() or not os.access(path.parent, os.W_OK)):
        raise InputError(f"cannot write {path}; name a file in a folder that exists")
