"""Anchoring, on a test chain behind a JSON-RPC server of our own."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import vyper
from eth_tester.exceptions import TransactionFailed
from web3 import EthereumTesterProvider, Web3

from tests.cli.commands import refused, run
from zkunlearn.circuits.errors import Rejected
from zkunlearn.ledger import Ledger, anchoring
from zkunlearn.ledger.anchoring import COMPILED, Anchor


@pytest.fixture
def chain(tmp_path):
    web3 = Web3(EthereumTesterProvider())
    for name, key in zip(
        ("owner", "other"), web3.provider.ethereum_tester.backend.account_keys, strict=False
    ):
        (tmp_path / name).write_text(f"{key.to_hex()}\n")
    return web3


@pytest.fixture
def rpc(chain):
    class Node(BaseHTTPRequestHandler):
        def do_POST(self):
            call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            handle = chain.provider.request_func(chain, chain.middleware_onion)
            try:
                answer = dict(handle(call["method"], call["params"]))
            except TransactionFailed as error:
                answer = {"error": {"code": 3, "message": str(error)}}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(Web3.to_json(answer | {"id": call["id"], "jsonrpc": "2.0"}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Node) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_shipped_bytecode_is_the_contracts():
    source = Path(anchoring.__file__).with_name("anchor.vy").read_text()
    assert vyper.compile_code(source, output_formats=list(COMPILED)) == COMPILED


def test_the_contract_never_goes_back_and_obeys_only_its_owner(ledger, chain, tmp_path):
    calls = Anchor.deploy(chain, tmp_path / "owner", ledger.key)._calls
    owner, other = ({"from": account} for account in chain.eth.accounts[:2])
    calls.anchor(5, bytes(32)).transact(owner)
    for size, sender, words in (
        (5, owner, "not larger"),
        (4, owner, "not larger"),
        (6, other, "owner"),
    ):
        with pytest.raises(TransactionFailed, match=words):
            calls.anchor(size, bytes(32)).transact(sender)
    assert calls.count().call() == 1


def test_only_this_logs_own_contract_is_believed(ledger, chain, tmp_path):
    with Ledger.create(tmp_path / "another") as another:
        address = Anchor.deploy(chain, tmp_path / "owner", another.key).address
    with pytest.raises(Rejected, match="another log"):
        Anchor(chain, address, ledger.key)
    with pytest.raises(Rejected, match="no zkunlearn anchor"):
        Anchor(chain, chain.eth.accounts[1], ledger.key)


def test_the_auditor_catches_a_second_history(ledger, rpc, tmp_path):
    ledger.put("ann", b"shared")
    ledger.close()
    folder = ledger.stores.folder
    fork = shutil.copytree(folder, tmp_path / "fork")
    ledger.put("ann", b"one history")
    with Ledger(fork) as forked:
        forked.put("ann", b"another")
        forked.put("ann", b"and longer")

    account, key = ("--rpc", rpc, "--account", tmp_path / "owner"), ("--key", folder / "log.pub")
    address = run("ledger", "anchor", folder, *account, "--deploy").stdout.split()[1]
    contract, saved = ("--rpc", rpc, "--contract", address), tmp_path / "saved"
    assert "Not checked" in run("ledger", "audit", folder, *key, "--save", saved).stdout
    ledger.put("ann", b"more")
    assert "owner" in refused(
        "ledger", "anchor", folder, *contract, "--account", tmp_path / "other"
    )
    run("ledger", "anchor", folder, *account, "--contract", address)
    shown = run("ledger", "audit", folder, *key, *contract, "--since", saved).stdout
    assert "all 2 anchor(s), which cover 3" in shown
    assert "Not checked" not in shown
    for against in (contract, ("--since", saved)):
        assert "does not extend" in run("ledger", "audit", fork, *key, *against, status=1).stderr
    run("ledger", "anchor", fork, *account, "--contract", address, status=1)
