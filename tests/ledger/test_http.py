"""The HTTP API, on a real server."""

import hashlib
import http.client
import io
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests import kit
from tests.ledger.test_models import Maker
from tests.ledger.test_records import blob_of, ciphertexts
from zkunlearn.circuits.errors import InputError, Rejected
from zkunlearn.ledger import Gone, NewRecord, NotFound, Recipe, TooLarge, Unavailable, check_record
from zkunlearn.ledger.errors import Conflict, Forbidden, Unauthorized
from zkunlearn.ledger.messages import Step
from zkunlearn.ledger.tokens import SCOPES
from zkunlearn.ledger.web.client import Client
from zkunlearn.ledger.web.serving import serve
from zkunlearn.prover.settling import answer
from zkunlearn.verifier import check_log

SUBJECT = "Zo\u00eb /?%41\r\n<b>@example.com"


def test_the_client_does_what_the_embedded_ledger_does(ledger, client, url, tmp_path):
    data = os.urandom(3 * 2**20)
    large = client.put(SUBJECT, io.BytesIO(data), idempotency_key="once")
    assert client.put(SUBJECT, data, idempotency_key="once") == large
    small = client.put_batch([NewRecord(SUBJECT, b"small"), NewRecord("bob", b"")])
    assert [client.get(o.record) for o in (large, *small)] == [data, b"small", b""]
    assert (
        check_record(client.opening(large.record), hashlib.sha256(data).digest(), ledger.key) == 0
    )
    assert client.export(tmp_path / "export").records == 3
    assert (tmp_path / "export" / large.record).read_bytes() == data

    receipt = client.shred(subject=SUBJECT)
    assert ledger.shred(subject=SUBJECT).statement == receipt.statement
    assert len(receipt.statement.records) == 2
    with pytest.raises(Gone):
        client.get(large.record)
    assert client._http.get(f"/records/{large.record}").status_code == 410
    with pytest.raises(NotFound):
        client.get("00" * 16)
    with Client(f"{url}/log/") as public:
        assert check_log(public.log_file, ledger.key).checkpoint.size == 4
    assert (
        httpx2.get(f"{url}/log/checkpoint").headers["content-type"] == "text/plain; charset=utf-8"
    )
    httpx2.get(f"{url}/records?subject=example.com")
    assert "example.com" not in (tmp_path / "server.txt").read_text()


def test_every_route_but_the_log_needs_its_scope(ledger, url):
    paths = httpx2.get(f"{url}/openapi.json").json()["paths"]
    routes = [(m, p, about["tags"][0]) for p, ways in paths.items() for m, about in ways.items()]
    assert [path for _, path, tag in routes if tag == "public"] == ["/log/{path}"]
    assert not any("subject" in path for path in paths)
    lacking = {scope: ledger.tokens.create(set(SCOPES) - {scope}) for scope in SCOPES}
    for method, path, tag in routes:
        for token, status in [(None, 401), ("zku_wrong", 401), (lacking.get(tag[6:]), 403)]:
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            response = httpx2.request(method, url + path, headers=headers)
            assert response.status_code == (404 if tag == "public" else status)


def test_a_token_is_stored_hashed_and_can_be_revoked(ledger, url):
    token = ledger.tokens.create(["write"], "uploader")
    assert token[13:].encode() not in b"".join(kit.snapshot(ledger.stores.folder).values())
    with Client(url, token) as client:
        client.put("ann", b"")
        ledger.tokens.revoke(ledger.tokens.all()[0].id)
        with pytest.raises(Unauthorized):
            client.put("ann", b"")


def test_oversized_input_is_refused_before_it_is_read(ledger, client, url):
    for path, size in (("/batches", 2**25), ("/certificates", 2**28), ("/records", 2**40)):
        connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
        headers = {"Content-Length": str(size + 1), "Subject": "ann", **client._http.headers}
        connection.request("POST", path, headers=headers)  # and no body follows
        response = connection.getresponse()
        assert (response.status, f"{size:,}" in response.read().decode()) == (413, True)
        connection.close()
    assert client._http.post("/batches", content=iter([bytes(2**20)] * 33)).status_code == 413
    with pytest.raises(TooLarge, match="10,000"):
        client.put_batch([NewRecord("ann", b"")] * 10_001)
    assert not ciphertexts(ledger)


def test_stalled_uploads_hold_up_no_erasure(client, url):
    client.put("ann", b"")
    stalled = [http.client.HTTPConnection(url.removeprefix("http://")) for _ in range(45)]
    for connection in stalled:
        headers = {"Content-Length": "9", "Subject": "bob", **client._http.headers}
        connection.request("POST", "/records", headers=headers)
    client._http.timeout = 30
    assert client.shred(subject="ann").records
    for connection in stalled:
        connection.close()


def test_streams_that_are_cut_off_end_as_errors(ledger, client):
    def upload():
        yield bytes(2**20)
        raise ConnectionAbortedError

    with pytest.raises((ConnectionAbortedError, Unavailable)):
        client.put("ann", upload())
    record = client.put("bob", bytes(5 * 2**20)).record
    assert check_log(client.log_file, ledger.key).checkpoint.size == 1
    os.truncate(blob_of(ledger, record), 4 * 2**20)
    with pytest.raises(Unavailable):
        client.get(record)


def test_a_remote_operator_does_their_part(ledger, client, space, tmp_path):
    client.put("ann", b"a")
    dataset, models = client.export(tmp_path / "export").id, ledger.stores.folder / "models"
    models.mkdir()
    for name in ("model.py", "retain.npz"):
        (models / name).touch()
    (models / "link.py").symlink_to(__file__)
    for outside in (f"{__file__}:f", "../ledger.json", "link.py:f", "google/some-model", "\0"):
        with pytest.raises(Forbidden):
            client.register(space.evidence, [dataset], Recipe(outside, "retain.npz"))
    model = client.register(space.evidence, [dataset], Recipe("model.py:f", "retain.npz"))
    with pytest.raises(Conflict):
        client.register(space.evidence, [dataset], Recipe("model.py:g", "retain.npz"))

    ledger.maker = Maker()
    erasure = ledger.shred(subject="ann").statement.erasure
    assert [debt.enrollment for debt in client.owed()] == [model.enrollment]
    assert answer(client, space.root) == 1
    assert (
        client.receipt(erasure).models[0].settled.certificate
        == client.model(model.enrollment).chain[0]
    )
    with pytest.raises(Rejected, match="cut short"):
        client.submit_step(Step(b"junk", []))
    assert client.withdraw(model.enrollment, None, kit.OPERATOR).withdrawn


def test_nothing_crosses_a_network_in_the_clear(ledger):
    with pytest.raises(InputError, match="https"):
        Client("http://ledger.invalid", "token")
    with pytest.raises(InputError, match="in the clear"):
        serve(ledger, "ledger.invalid")


def test_schemathesis_finds_no_server_error(ledger, url, tmp_path):
    ledger.put("0", b"so that some calls find something")
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {ledger.tokens.create(SCOPES)}", "--seed", "1"]
    command += [
        "--checks",
        "not_a_server_error,response_schema_conformance",
        "--max-examples",
        "30",
    ]
    command += ["--suppress-health-check", "all", "--phases", "coverage,fuzzing"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
    assert "Traceback" not in (tmp_path / "server.txt").read_text()
