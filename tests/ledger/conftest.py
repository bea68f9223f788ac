import secrets

import pytest

from tests.ledger import servers
from zkunlearn.ledger import Ledger, Settings
from zkunlearn.ledger.tokens import SCOPES
from zkunlearn.ledger.web.client import Client


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def vault():
    with servers.vault() as address:
        yield address


@pytest.fixture
def settings(request, tmp_path):
    """`embedded` unless a test asks for `servers`: PostgreSQL, Vault and an fsspec store."""
    if getattr(request, "param", "embedded") == "embedded":
        return Settings()
    return Settings(
        database=request.getfixturevalue("postgres").new_database(),
        blobs=f"dir::file://{tmp_path}/bucket",  # not the plain local store, so not the fast path
        vault=request.getfixturevalue("vault"),
        vault_name=f"ledger-{secrets.token_hex(4)}",
    )


@pytest.fixture
def ledger(tmp_path, settings):
    with Ledger.create(tmp_path / "ledger", settings) as ledger:
        yield ledger


@pytest.fixture
def url(ledger, tmp_path):
    with servers.served(ledger.stores.folder, tmp_path / "server.txt") as url:
        yield url


@pytest.fixture
def client(ledger, url):
    with Client(url, ledger.tokens.create(SCOPES)) as client:
        yield client
