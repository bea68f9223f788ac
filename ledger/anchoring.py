"""Checkpoints on an EVM chain, so that a log cannot show two histories for long."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from eth_account import Account
from web3 import Web3
from web3.exceptions import Web3Exception

from ..circuits.errors import Check, InputError, require
from ..circuits.files import StrPath, read_capped
from ..circuits.progress import track
from ..circuits.tlog.notes import Checkpoint, LogKey
from ..verifier.log import Fetch, check_log
from .errors import Conflict, Unavailable

# The compiler's output for anchor.vy, so that users need no compiler. A test compares the two.
COMPILED = json.loads(Path(__file__).with_name("anchor.json").read_text())


class Anchor:
    """One log's contract. `chain` is a JSON-RPC URL or a `Web3`, and is trusted."""

    def __init__(self, chain: str | Web3, address: str, key: LogKey) -> None:
        if not Web3.is_address(address):
            raise InputError("the contract's address must be 0x and 40 hex digits")
        self.address, self._web3, self._key = (
            Web3.to_checksum_address(address),
            _connect(chain),
            key,
        )
        self._calls: Any = self._web3.eth.contract(self.address, abi=COMPILED["abi"]).functions
        with _errors():
            code = self._web3.eth.get_code(self.address).to_0x_hex()
            genuine = code == COMPILED["bytecode_runtime"]
            require(genuine, Check.ANCHOR, "there is no zkunlearn anchor contract at this address")
            ours = self._calls.log_key().call() == _fingerprint(key)
        require(ours, Check.ANCHOR, "the contract anchors another log")

    @classmethod
    def deploy(cls, chain: str | Web3, account: StrPath, key: LogKey) -> Self:
        """A new contract, owned by the account whose private key is in this file, as hex."""
        web3 = _connect(chain)
        contract = web3.eth.contract(abi=COMPILED["abi"], bytecode=COMPILED["bytecode"])
        mined = _send(web3, contract.constructor(_fingerprint(key)), account)
        return cls(web3, mined["contractAddress"], key)

    def checkpoints(self) -> list[Checkpoint]:
        """All that were anchored. The contract cannot tell whether each extends the one before."""
        with _errors():
            count = self._calls.count().call()
            numbers = track(range(count), "Reading anchors", count)
            return [Checkpoint(*self._calls.checkpoints(number).call()) for number in numbers]

    def publish(self, fetch: Fetch, account: StrPath) -> Checkpoint:
        """Anchor the log's newest checkpoint, after checking that it extends all earlier ones."""
        earlier = self.checkpoints()
        checkpoint = check_log(fetch, self._key, earlier).checkpoint
        if checkpoint.size and checkpoint not in earlier:
            _send(self._web3, self._calls.anchor(checkpoint.size, checkpoint.root), account)
        return checkpoint


def _send(web3: Web3, call: Any, account: StrPath) -> Any:
    try:
        signer = Account.from_key(read_capped(Path(account), 256).decode("utf-8-sig").strip())
    except ValueError:
        raise InputError(f"{account} must hold an account's private key, as hex") from None
    with _errors():
        nonce = web3.eth.get_transaction_count(signer.address, "pending")
        transaction = call.build_transaction({"from": signer.address, "nonce": nonce})
        sent = web3.eth.send_raw_transaction(signer.sign_transaction(transaction).raw_transaction)
        mined = web3.eth.wait_for_transaction_receipt(sent, timeout=600)
    if not mined["status"]:
        raise Conflict("the contract refused the transaction")
    return mined


def _connect(chain: str | Web3) -> Web3:
    return Web3(Web3.HTTPProvider(chain)) if isinstance(chain, str) else chain


def _fingerprint(key: LogKey) -> bytes:
    return sha256(str(key).encode()).digest()


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except Web3Exception as error:
        raise Unavailable(f"the chain refused: {' '.join(str(error).split())[:200]}") from error
    except OSError as error:  # its text has the URL, which often holds an API key
        raise Unavailable(f"the chain's URL does not answer ({type(error).__name__})") from None
