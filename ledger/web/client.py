"""A ledger that is reached over HTTP."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2
import msgspec

from ...circuits.errors import Check, InputError, Rejected
from ...circuits.progress import log
from ...circuits.receipts import Opening, Receipt
from ...circuits.tlog.tiles import MAX_BUNDLE_BYTES
from .. import messages as m
from ..addresses import check_private, is_loopback
from ..api import Content, LedgerApi, chunks_of
from ..errors import STATUS, TooLarge, Unavailable
from ..reading import checked_id

_MAX_REPLY_BYTES = 2**30
_ERRORS = {kind.__name__: kind for kind in STATUS}
_Result = TypeVar("_Result")


class Client(LedgerApi):
    """The same calls and errors as `Ledger`. The public log needs no token."""

    def __init__(self, url: str, token: str | None = None) -> None:
        try:
            address = httpx2.URL(url.rstrip("/").removesuffix("/log"))
        except httpx2.InvalidURL:
            raise InputError("the ledger's URL is not valid") from None
        local = is_loopback(address.host)
        if token:
            check_private(str(address), "a token and records")
        headers = {"Authorization": f"Bearer {quote(token.strip())}"} if token else {}
        timeout = httpx2.Timeout(600, connect=10)
        self._http = httpx2.Client(
            base_url=address, headers=headers, timeout=timeout, trust_env=not local
        )

    def close(self) -> None:
        self._http.close()

    def put(self, subject: str, data: Content, *, idempotency_key: str | None = None) -> Opening:
        headers = {
            "Subject": quote(subject, safe="", errors="surrogatepass"),
            **_key(idempotency_key),
        }
        content = data if isinstance(data, bytes) else chunks_of(data)
        return self._call(Opening, "POST", "/records", content=content, headers=headers)

    def put_batch(
        self, batch: Sequence[m.NewRecord], *, idempotency_key: str | None = None
    ) -> list[Opening]:
        return self._post(list[Opening], "/batches", list(batch), _key(idempotency_key))

    def read(self, record: str, dataset: str | None = None) -> Iterator[bytes]:
        prefix = "" if dataset is None else f"/datasets/{checked_id(dataset, 'data set')}"
        with self._response("GET", f"{prefix}/records/{checked_id(record, 'record')}") as response:
            yield from response.iter_bytes()

    def opening(self, record: str) -> Opening:
        return self._call(Opening, "GET", f"/records/{checked_id(record, 'record')}/opening")

    def erase(self, order: m.ErasureOrder) -> m.Erasure:
        erasure = self._post(m.Erasure, "/erasures", order)
        if not erasure.shredded:
            log.info("Erasure %s is fenced. The server is making its requests", erasure.id)
        while not erasure.shredded:
            time.sleep(0.25)
            erasure = self._call(m.Erasure, "GET", f"/erasures/{erasure.id}")
        return erasure

    def receipt(self, erasure: str) -> Receipt:
        return self._call(Receipt, "GET", f"/erasures/{checked_id(erasure, 'erasure')}/receipt")

    def create_dataset(self, selection: m.Selection) -> m.Dataset:
        return self._post(m.Dataset, "/datasets", selection)

    def page(self, dataset: str, after: int = -1, limit: int = m.MAX_PAGE) -> m.Page:
        path = f"/datasets/{checked_id(dataset, 'data set')}/records"
        return self._call(m.Page, "GET", path, params={"after": after, "limit": limit})

    def register_enrollment(self, registration: m.Registration) -> m.ModelStatus:
        return self._post(m.ModelStatus, "/models", registration)

    def submit_step(self, step: m.Step) -> m.ModelStatus:
        return self._post(m.ModelStatus, "/certificates", step)

    def submit_withdrawal(self, enrollment: str, withdrawal: m.Withdrawal) -> m.ModelStatus:
        path = f"/models/{checked_id(enrollment, 'model', 64)}/withdrawal"
        return self._post(m.ModelStatus, path, withdrawal)

    def model(self, enrollment: str) -> m.ModelStatus:
        return self._call(m.ModelStatus, "GET", f"/models/{checked_id(enrollment, 'model', 64)}")

    def debts(
        self, enrollment: str | None, after: int = -1, limit: int = m.MAX_PAGE
    ) -> list[m.Debt]:
        model = {} if enrollment is None else {"enrollment": checked_id(enrollment, "model", 64)}
        return self._call(
            list[m.Debt], "GET", "/debts", params={"after": after, "limit": limit, **model}
        )

    def evidence(self, digest: str) -> bytes:
        return self._bytes("GET", f"/evidence/{checked_id(digest, 'evidence', 64)}")

    def log_file(self, path: str) -> bytes:
        return self._bytes("GET", f"/log/{path}", MAX_BUNDLE_BYTES)

    def _post(
        self, kind: type[_Result], path: str, body: object, headers: dict[str, str] | None = None
    ) -> _Result:
        headers = {"Content-Type": "application/json", **(headers or {})}
        return self._call(kind, "POST", path, content=msgspec.json.encode(body), headers=headers)

    def _call(self, kind: type[_Result], method: str, path: str, **options: Any) -> _Result:
        try:
            return msgspec.json.decode(self._bytes(method, path, **options), type=kind)
        except msgspec.MsgspecError:
            raise Unavailable("the server's reply is not a ledger's; check the URL") from None

    def _bytes(
        self, method: str, path: str, limit: int = _MAX_REPLY_BYTES, **options: Any
    ) -> bytes:
        with self._response(method, path, **options) as response:
            return _capped(response, limit)

    @contextmanager
    def _response(self, method: str, path: str, **options: Any) -> Iterator[httpx2.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise _error(response)
                yield response
        except httpx2.HTTPError as error:
            raise Unavailable(f"the call to the ledger failed: {error}") from error


def _key(idempotency_key: str | None) -> dict[str, str]:
    if idempotency_key and not (idempotency_key.isascii() and idempotency_key.isprintable()):
        raise InputError("over HTTP, an idempotency key is printable ASCII")
    return {"Idempotency-Key": idempotency_key} if idempotency_key else {}


def _capped(response: httpx2.Response, limit: int) -> bytes:
    data = bytearray()
    for chunk in response.iter_bytes():
        data += chunk
        if len(data) > limit:
            raise TooLarge(f"the server's reply has over {limit:,} bytes")
    return bytes(data)


def _error(response: httpx2.Response) -> Exception:
    try:
        problem = msgspec.json.decode(_capped(response, 2**16), type=m.Problem)
        if problem.check is not None:
            return Rejected(Check(problem.check), problem.detail)
        return _ERRORS[problem.error](problem.detail)
    except (msgspec.MsgspecError, KeyError, ValueError):
        return Unavailable(f"the server answered {response.status_code}; check the URL")
