"""Routes whose token and size are checked before their body is read, with msgspec messages.

FastAPI's own body parameters are read and parsed before any dependency runs.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ...circuits.errors import Error, InputError, Rejected
from ...circuits.progress import log
from ..errors import STATUS, TooLarge, Unavailable
from ..messages import Problem, Scope
from ..tokens import Tokens

MAX_JSON_BYTES = 2**25
MAX_EVIDENCE_BYTES = 2**28
BINARY = "application/octet-stream"

_STALL_SECONDS = 60
_BEARER = HTTPBearer(auto_error=False)
_REFERENCE = "#/components/schemas/{name}"
_Message = TypeVar("_Message")


class Routes:
    """Adds routes to an app, and describes their messages in its OpenAPI document."""

    def __init__(self, app: FastAPI, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens
        self._schemas: dict[str, Any] = {}
        for kind in (Error, OSError, RequestValidationError, HTTPException, ClientDisconnect):
            app.add_exception_handler(kind, _problem)
        app.openapi = self._openapi

    def add(
        self, route: str, scope: Scope | None, result: Any, body: Any = None, status: int = 200
    ) -> Callable[[Callable[..., Any]], Any]:
        """A decorator for `METHOD /path`. The type `bytes` is a raw body. No scope is public."""

        def check(given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]) -> None:
            assert scope is not None
            self._tokens.check(given.credentials if given else None, scope)

        method, path = route.split()
        described: dict[int | str, dict[str, Any]] = {
            status: {"description": "Done", "content": self._content(result)},
            "4XX": {"description": "Refused", "content": self._content(Problem)},
            503: {"description": "A store failed", "content": self._content(Problem)},
        }
        extra = (
            {"requestBody": {"required": True, "content": self._content(body)}} if body else None
        )
        return self._app.api_route(
            path,
            methods=[method],
            status_code=status,
            tags=[f"scope {scope}" if scope else "public"],
            dependencies=[Depends(check)] if scope else [],
            responses=described,
            response_class=Response,
            response_model=None,
            openapi_extra=extra,
        )

    def _content(self, kind: Any) -> dict[str, Any]:
        if kind is bytes:
            return {BINARY: {"schema": {"type": "string", "format": "binary"}}}
        (schema,), components = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
        self._schemas |= components
        return {"application/json": {"schema": schema}}

    def _openapi(self) -> dict[str, Any]:
        document = get_openapi(title=self._app.title, version="1", routes=self._app.routes)
        document["components"].setdefault("schemas", {}).update(self._schemas)
        return document


def message(kind: type[_Message], limit: int = MAX_JSON_BYTES) -> Any:
    """A dependency that is the request's JSON body."""

    async def read(request: Request) -> _Message:
        data = b"".join([chunk async for chunk in capped(request, limit)])
        try:
            return msgspec.json.decode(data, type=kind)
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"the body is not valid: {str(error)[:200]}") from None

    return Depends(read)


async def capped(request: Request, limit: int) -> AsyncIterator[bytes]:
    """The body. One that announces too many bytes is refused before any is read."""
    refusal, size = TooLarge(f"the limit for this body is {limit:,} bytes"), 0
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    stream = request.stream()
    while True:
        try:
            chunk = await asyncio.wait_for(anext(stream, None), _STALL_SECONDS)
        except TimeoutError:
            raise InputError("the body stalled; nothing was stored") from None
        if chunk is None:
            return
        if (size := size + len(chunk)) > limit:
            raise refusal
        yield chunk


def reply(value: object, status: int = 200) -> Response:
    """A JSON response that nobody caches."""
    return Response(
        msgspec.json.encode(value), status, {"Cache-Control": "no-store"}, "application/json"
    )


def _problem(_: Request, error: Exception) -> Response:
    if isinstance(error, Rejected):
        return reply(Problem("Rejected", error.reason, error.check), 422)
    if isinstance(error, HTTPException):
        response = reply(Problem("InputError", error.detail), error.status_code)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):  # its own text would quote the input
        places = ", ".join(str(item["loc"][-1]) for item in error.errors())
        error = InputError(f"missing or not valid: {places}")
    elif isinstance(error, ClientDisconnect):
        error = InputError("the body was cut off; nothing was stored")
    elif isinstance(error, OSError):
        error = Unavailable(f"the ledger's storage failed: {error.strerror}")
    kind = next((kind for kind in type(error).__mro__ if kind in STATUS), Unavailable)
    if kind is Unavailable:
        log.info("%s", error)
    response = reply(Problem(kind.__name__, str(error)), STATUS[kind])
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
