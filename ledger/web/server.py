"""The HTTP API's routes. No subject id is ever part of a URL."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import anyio.from_thread
import anyio.to_thread
from fastapi import FastAPI, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from msgspec.structs import replace

from ...circuits.errors import InputError
from ...circuits.receipts import Opening, Receipt
from .. import messages as m
from .. import models, resuming
from ..embedded import Ledger
from ..recipes import confined
from .plumbing import BINARY, MAX_EVIDENCE_BYTES, Routes, capped, message, reply

MAX_RECORD_BYTES = 2**40
_UPLOADS = 64
_STREAMED_BYTES = 2**20

Key = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=512)]
After = Annotated[int, Query(ge=-1, lt=2**53)]
Limit = Annotated[int, Query(ge=1, le=m.MAX_PAGE)]


def create_app(ledger: Ledger, recipes: Path | None = None) -> FastAPI:
    """The API of a ledger. Remote operators' recipes may name only files in `recipes`."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with resuming.in_background(ledger):
            yield

    app = FastAPI(title="zkunlearn ledger", lifespan=lifespan, docs_url=None, redoc_url=None)
    routes = Routes(app, ledger.tokens)
    _records(routes, ledger)
    _erasures(routes, ledger)
    _datasets(routes, ledger)
    _models(routes, ledger, recipes or ledger.stores.folder / "models")
    _log(routes, ledger)
    return app


def _records(routes: Routes, ledger: Ledger) -> None:
    uploads = anyio.CapacityLimiter(_UPLOADS)  # so that slow ones never hold up an erasure

    @routes.add("POST /records", "write", Opening, bytes, 201)
    async def put(request: Request, subject: Annotated[str, Header()], key: Key = None) -> Response:
        """Store the body as one record. The header `Subject` is percent-encoded UTF-8."""
        body = capped(request, MAX_RECORD_BYTES)

        async def next_chunk() -> bytes | None:
            return await anext(body, None)

        def chunks() -> Iterator[bytes]:
            while (chunk := anyio.from_thread.run(next_chunk)) is not None:
                yield chunk

        store = partial(ledger.put, _decoded(subject), chunks(), idempotency_key=key)
        return reply(await anyio.to_thread.run_sync(store, limiter=uploads), 201)

    @routes.add("POST /batches", "write", list[Opening], list[m.NewRecord], 201)
    def put_batch(
        batch: Annotated[list[m.NewRecord], message(list[m.NewRecord])], key: Key = None
    ) -> Response:
        """Store up to 10,000 records: all of them, or none."""
        return reply(ledger.put_batch(batch, idempotency_key=key), 201)

    @routes.add("GET /records/{record}", "read", bytes)
    def get(record: str) -> Response:
        """A record's bytes, or 410 if it is shredded."""
        return _streamed(*ledger.open_record(record))

    @routes.add("GET /records/{record}/opening", "read", Opening)
    def opening(record: str) -> Response:
        """A record's opening, with its proof."""
        return reply(ledger.opening(record))


def _erasures(routes: Routes, ledger: Ledger) -> None:
    @routes.add("POST /erasures", "erase", m.Erasure, m.ErasureOrder)
    def erase(order: Annotated[m.ErasureOrder, message(m.ErasureOrder)]) -> Response:
        """Erase a subject or a record. If `shredded` is false, the server goes on by itself."""
        return reply(resuming.start(ledger, order))

    @routes.add("GET /erasures/{erasure}", "erase", m.Erasure)
    def erasure(erasure: str) -> Response:
        """Whether an erasure's records are shredded."""
        return reply(ledger.erasure(erasure))

    @routes.add("GET /erasures/{erasure}/receipt", "erase", Receipt)
    def receipt(erasure: str) -> Response:
        """An erasure's current receipt, or 409 until its records are shredded."""
        return reply(ledger.receipt(erasure))


def _datasets(routes: Routes, ledger: Ledger) -> None:
    @routes.add("POST /datasets", "train", m.Dataset, m.Selection, 201)
    def create_dataset(selection: Annotated[m.Selection, message(m.Selection)]) -> Response:
        """Fix a set of records for training."""
        return reply(ledger.create_dataset(selection), 201)

    @routes.add("GET /datasets/{dataset}/records", "train", m.Page)
    def page(dataset: str, after: After = -1, limit: Limit = m.MAX_PAGE) -> Response:
        """Some of a data set's records."""
        return reply(ledger.page(dataset, after, limit))

    @routes.add("GET /datasets/{dataset}/records/{record}", "train", bytes)
    def member(dataset: str, record: str) -> Response:
        """One of a data set's records."""
        return _streamed(*ledger.open_record(record, dataset))


def _models(routes: Routes, ledger: Ledger, recipes: Path) -> None:
    @routes.add("POST /models", "operate", m.ModelStatus, m.Registration)
    def register(
        given: Annotated[m.Registration, message(m.Registration, MAX_EVIDENCE_BYTES)],
    ) -> Response:
        """Verify and log an enrollment, and record its lineage."""
        given = replace(given, recipe=given.recipe and confined(given.recipe, recipes))
        return reply(models.register(ledger.stores, given, by_market=False))

    @routes.add("GET /models/{enrollment}", "operate", m.ModelStatus)
    def model(enrollment: str) -> Response:
        """A registered model."""
        return reply(ledger.model(enrollment))

    @routes.add("POST /models/{enrollment}/withdrawal", "operate", m.ModelStatus, m.Withdrawal)
    def withdraw(
        enrollment: str, given: Annotated[m.Withdrawal, message(m.Withdrawal)]
    ) -> Response:
        """Log that a model is out of use."""
        return reply(ledger.submit_withdrawal(enrollment, given))

    @routes.add("POST /certificates", "operate", m.ModelStatus, m.Step)
    def submit(step: Annotated[m.Step, message(m.Step, MAX_EVIDENCE_BYTES)]) -> Response:
        """Verify and log a model's next certificate."""
        return reply(ledger.submit_step(step))

    @routes.add("GET /debts", "operate", list[m.Debt])
    def debts(
        enrollment: str | None = None, after: After = -1, limit: Limit = m.MAX_PAGE
    ) -> Response:
        """What is still owed, after the debt with the number `after`."""
        return reply(ledger.debts(enrollment, after, limit))

    @routes.add("GET /evidence/{digest}", "operate", bytes)
    def evidence(digest: str) -> Response:
        """A logged enrollment, request or certificate."""
        return Response(ledger.evidence(digest), 200, {"Cache-Control": "no-store"}, BINARY)


def _log(routes: Routes, ledger: Ledger) -> None:
    @routes.add("GET /log/{path:path}", None, bytes)
    def log_file(path: str) -> Response:
        """The C2SP tlog-tiles `checkpoint` and `tile/...`, and an entry's `proof/<index>`."""
        if path.startswith("tile/"):
            return Response(ledger.log_file(path), 200, {"Cache-Control": "max-age=86400"}, BINARY)
        return Response(ledger.log_file(path), 200, {"Cache-Control": "no-store"}, "text/plain")


def _decoded(subject: str) -> str:
    """Raw UTF-8 in a header arrives as Latin-1, and means the same subject."""
    try:
        return unquote(subject.encode("latin-1").decode(), errors="strict")
    except UnicodeError:
        raise InputError("the header Subject must be percent-encoded UTF-8") from None


def _streamed(size: int, pieces: Iterator[bytes]) -> Response:
    """With its length, so that a stream that fails is an error for its reader."""
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    if size <= _STREAMED_BYTES:
        return Response(b"".join(pieces), 200, headers, BINARY)
    return StreamingResponse(pieces, 200, headers | {"Content-Length": str(size)}, BINARY)
