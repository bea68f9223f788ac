"""Each parser, fed any bytes. Records and notes are signed afresh, as a hostile signer would.

A target may raise the package's own errors, and nothing else.
"""

import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from tests import kit
from zkunlearn.circuits import envelope
from zkunlearn.circuits.commitments import RecordsOpening, commit_records
from zkunlearn.circuits.errors import Error
from zkunlearn.circuits.ezkl.plan import Plan
from zkunlearn.circuits.mask import Mask
from zkunlearn.circuits.receipts import Opening, Receipt
from zkunlearn.circuits.records import Certificate, EarlierModel, Enrollment, Predecessor, Request
from zkunlearn.circuits.tlog import notes
from zkunlearn.circuits.tlog.entries import Answered, Certified, LoggedReport, decode_entry
from zkunlearn.circuits.tlog.tiles import decode_bundle
from zkunlearn.verifier.backends import backend_of
from zkunlearn.verifier.graph import check_graph
from zkunlearn.verifier.receipts import check_receipt, check_record

TESTS = Path(__file__).parent.parent
CHAIN, LEDGER = TESTS / "verifier/stored-chain-v1", TESTS / "ledger/stored-ledger-v1"
SMALL = min(LEDGER.glob("ledger/blobs/*/evidence-c27*"))
TENSORS = envelope.parse(
    (CHAIN / "evidence/enrollment.zku").read_bytes(), Enrollment
).header.tensors
SIGNER = notes.LogSigner("example.com/log", Ed25519PrivateKey.from_private_bytes(bytes(32)))
NOTE = SIGNER.sign(notes.Checkpoint(2, hashlib.sha256().digest()))


class Trusting(notes.LogKey):
    """For the key's holder, who can sign anything."""

    def check(self, signature, message):
        pass


def trusting(key):
    return Trusting(key.origin, key.public)


def record(data):
    for kind in (Enrollment, Certificate, Request):
        with suppress(Error):
            envelope.parse(data, kind).check_signer("00" * 32)


def enrollment(data):
    """A header, a line break, and a body."""
    text, _, body = data.partition(b"\n")
    (header := envelope.decode_header(text, Enrollment)).check()
    if header.backend == "ezkl":
        Plan(header)
    else:
        backend_of(header).check_enrollment(envelope.Record(header, body, "", b""))


def request_header(data):
    header = envelope.decode_header(data, Request)
    with suppress(Error):
        header.check(masked=0)
    header.check(masked=1)


def predecessor(data):
    envelope.decode_header(data, Predecessor).check()


def records_opening(data):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        RecordsOpening.load(file.name).commitment()


def mask(data):
    Mask.decode(TENSORS, data).count()


def graph(data):
    check_graph(data, TENSORS)


def receipt(data):
    key = trusting(notes.LogKey.load(LEDGER / "ledger/log.pub"))
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        with suppress(Error):
            check_record(Opening.load(file.name), bytes(32), key)
        str(check_receipt(Receipt.load(file.name), key))


def checkpoint(data):
    text = data.decode(errors="replace")
    notes.LogKey._parse(text)
    with suppress(Error):
        notes.check_proof(text, b"", trusting(SIGNER.key))
    notes.open_checkpoint(text, trusting(SIGNER.key))


def entries(data):
    with suppress(Error):
        decode_bundle(data, 3)
    decode_entry(data)


def header_and_body(path, most):
    parsed = envelope.parse(path.read_bytes(), Enrollment)
    return parsed.header.encode() + b"\n" + parsed.body[:most]


REQUEST = (CHAIN / "evidence/000001-request-1.zku").read_bytes()
SEEDS = {
    record: [REQUEST],
    enrollment: [
        *(header_and_body(SMALL, most) for most in (200, None)),
        header_and_body(TESTS / "halo2/stored-ezkl-chain-v1/evidence/enrollment.zku", 0),
    ],
    request_header: [
        replace(
            envelope.parse(REQUEST, Request).header, report=kit.report(includes={"11" * 32: 5})
        ).encode()
    ],
    predecessor: [
        Predecessor(
            (EarlierModel("00" * 32, "11" * 32, "22" * 32, 1, 2, ("33" * 32,)),), 1, 3
        ).encode()
    ],
    records_opening: [commit_records([b"one", b"two"])[1].text()],
    mask: [envelope.parse(REQUEST, Request).body],
    graph: [(CHAIN / "release/model.onnx").read_bytes()],
    receipt: [(LEDGER / name).read_bytes() for name in ("receipt.json", "kept.json")],
    checkpoint: [
        text.encode() for text in (NOTE, notes.format_proof(1, [bytes(32)], NOTE), str(SIGNER.key))
    ],
    entries: [
        Certified("00" * 32, 1, "11" * 32).encode(),
        Answered(*["00" * 32] * 3, LoggedReport("edited", "copy", "11" * 32)).encode(),
    ],
}
TARGETS = {target.__name__: target for target in SEEDS}


def survives(name, data):
    """Whether the target took the input. Any error but the package's own escapes."""
    try:
        TARGETS[name](data)
    except Error as error:
        str(error).encode(errors="replace")
        return False
    return True
