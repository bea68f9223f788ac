"""Access tokens for the HTTP API. Only their hashes are stored."""

import secrets
from collections.abc import Iterable
from hashlib import sha256
from typing import get_args

from sqlalchemy import bindparam, delete, insert, select

from ..circuits.errors import InputError
from .errors import Forbidden, NotFound, Unauthorized
from .messages import Scope, Token
from .reading import checked_id
from .stores.database import Database
from .stores.schema import tokens

SCOPES: tuple[Scope, ...] = get_args(Scope)

_SCOPES_OF = select(tokens.c.scopes).where(tokens.c.digest == bindparam("digest"))


class Tokens:
    """A ledger's tokens. Each call asks the database, so a revocation holds at once, everywhere."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, scopes: Iterable[str], name: str = "") -> str:
        """A new token. This is the only time that it is shown."""
        chosen = sorted(set(scopes))
        if not chosen or not set(chosen) <= set(SCOPES):
            raise InputError(f"give one or more scopes of: {', '.join(SCOPES)}")
        public = secrets.token_hex(4)
        token = f"zku_{public}_{secrets.token_hex(32)}"
        row = {"id": public, "scopes": " ".join(chosen), "name": name.encode(errors="replace")}
        with self._database.writing() as db:
            db.execute(insert(tokens).values(row | {"digest": _digest(token)}))
            db.commit()
        return token

    def all(self) -> list[Token]:
        """Those that have not been revoked."""
        with self._database.reading() as db:
            rows = db.execute(select(tokens).order_by(tokens.c.id)).all()
        return [Token(row.id, row.scopes.split(), row.name.decode()) for row in rows]

    def revoke(self, token_id: str) -> None:
        """End a token, by its id: the eight digits after `zku_`."""
        own = delete(tokens).where(tokens.c.id == checked_id(token_id, "token", 8))
        with self._database.writing() as db:
            if not db.execute(own).rowcount:
                raise NotFound(f"there is no token {token_id}")
            db.commit()

    def check(self, token: str | None, scope: Scope) -> None:
        """Raise unless the token has the scope."""
        with self._database.reading() as db:
            scopes = token and db.scalar(_SCOPES_OF, {"digest": _digest(token)})
        if not scopes:
            raise Unauthorized(
                "this needs a valid token; `zkunlearn ledger token create` makes one"
            )
        if scope not in scopes.split():
            raise Forbidden(f"this needs a token with the scope {scope}")


def _digest(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()
