"""Signatures, links and limits, against an operator who holds valid keys."""

import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from tests import kit
from tests.kit import OPERATOR, STRANGER
from zkunlearn.circuits import envelope
from zkunlearn.circuits.envelope import parse, seal
from zkunlearn.circuits.evidence import ENROLLMENT, certificate_name, request_name
from zkunlearn.circuits.keys import private_key, public_hex
from zkunlearn.circuits.records import Certificate, Enrollment, Request
from zkunlearn.prover import unlearn
from zkunlearn.prover.workspace import Workspace
from zkunlearn.verifier import Check, InputError, Rejected, verify

STORED = Path(__file__).parent / "stored-chain-v1"
OTHER = "ab" * 32
FIRST, SECOND = certificate_name(1), certificate_name(2)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    rng = np.random.default_rng(2)
    space = kit.enrolled(tmp_path_factory.mktemp("chain") / "space", [(1, 3, 3)], rng)
    for _ in range(2):
        unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
    return space


@pytest.fixture
def space(original, tmp_path):
    return Workspace(shutil.copytree(original.root, tmp_path / "space"))


def check_that_stops(space, **options):
    with pytest.raises(Rejected) as caught:
        verify(space.evidence, **options)
    return caught.value.check


def resign(space, name, key=None, body=None, **changes):
    """Rewrite a record with a valid signature, and return its digest."""
    kind = {"e": Enrollment, "r": Request, "c": Certificate}[name.lstrip("0123456789-")[0]]
    record = parse((space.evidence / name).read_bytes(), kind)
    key = key or (private_key(space.key) if kind is Certificate else OPERATOR)
    data = seal(replace(record.header, **changes), record.body if body is None else body, key)
    (space.evidence / name).write_bytes(data)
    return envelope.hashlib.sha256(data[:-64]).hexdigest()


def change_request(space, **changes):
    resign(space, SECOND, requests=(resign(space, request_name(2, 1), **changes),))


def change_tensor(space, **changes):
    tensor = kit.history(space).enrollment.header.tensors[0]
    resign(space, ENROLLMENT, tensors=(replace(tensor, **changes),))


def test_the_stored_chain_verifies_for_ever():
    verdict = verify(
        STORED / "evidence",
        request=STORED / "evidence" / request_name(2, 2),
        release=STORED / "release",
        operator=STORED / "operator.pub",
    )
    assert (verdict.certificates, verdict.requests, verdict.request_answered_by) == (2, 3, 2)
    assert verdict.head == "6c4c8717d686d3326139ca38619c0f7b4f5aa79afec2919ca80b7ae5b22eba87"


def test_the_verdict_says_what_was_checked_and_what_was_not(space):
    plain = verify(space.evidence)
    assert (plain.operator_pinned, plain.release_checked) == (False, False)
    assert "NOT CHECKED" in str(plain)
    full = verify(space.evidence, release=space.release, operator=OPERATOR.public_key())
    assert "NOT CHECKED" not in str(full)
    assert full.masked_weights == (kit.steps(space)[0] == 0).sum()
    for words in ("Model assembly", "Mask application", "KKT", "does not show", "model forgot"):
        assert words in str(full)


def test_an_enrollment_alone_claims_no_unlearning(space):
    for file in space.evidence.glob("0*"):
        file.unlink()
    assert "nothing has been unlearned" in str(verify(space.evidence))
    assert "KKT" not in str(verify(space.evidence))


def test_verifying_imports_neither_torch_nor_numba(space):
    code = (
        "import sys; from zkunlearn.cli import app\n"
        "app(sys.argv[1:], standalone_mode=False)\n"
        "print('heavy:', sorted({'torch', 'numba', 'zkunlearn.prover'} & set(sys.modules)))"
    )
    arguments = ["verify", space.evidence, "--release", space.release]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.stdout.startswith("VALID")
    assert done.stdout.endswith("heavy: []\n")


class TestSigners:
    @pytest.mark.parametrize("name", [ENROLLMENT, SECOND, request_name(2, 1)])
    def test_another_signer(self, space, name):
        resign(space, name, STRANGER)
        assert check_that_stops(space) == Check.SIGNATURE

    def test_another_operator_than_the_pinned_one(self, space):
        assert check_that_stops(space, operator=STRANGER.public_key()) == Check.OPERATOR

    def test_a_request_by_somebody_who_may_not_ask(self, space):
        change_request(space, key=STRANGER, requester=public_hex(STRANGER.public_key()))
        assert check_that_stops(space) == Check.REQUESTER

    @pytest.mark.parametrize(
        "key",
        [
            "01" + "00" * 31,
            "00" * 32,
            "26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
            "ef" + "ff" * 30 + "7f",
        ],
    )
    def test_a_key_that_anybody_can_sign_for(self, space, key):
        resign(space, ENROLLMENT, requesters=(key,))
        assert check_that_stops(space) == Check.SIGNATURE


class TestLinks:
    def test_a_missing_certificate(self, space):
        (space.evidence / FIRST).unlink()
        assert check_that_stops(space) == Check.LINK

    def test_a_skipped_link(self, space):
        (space.evidence / SECOND).replace(space.evidence / FIRST)
        (space.evidence / request_name(2, 1)).replace(space.evidence / request_name(1, 1))
        assert check_that_stops(space) == Check.LINK

    @pytest.mark.parametrize("field", ["enrollment", "previous"])
    def test_a_certificate_that_links_elsewhere(self, space, field):
        resign(space, SECOND, **{field: OTHER})
        assert check_that_stops(space) == Check.LINK

    @pytest.mark.parametrize("field", ["enrollment", "follows"])
    def test_a_request_that_links_elsewhere(self, space, field):
        change_request(space, **{field: OTHER})
        assert check_that_stops(space) == Check.LINK

    def test_a_missing_request(self, space):
        (space.evidence / request_name(2, 1)).unlink()
        assert check_that_stops(space) == Check.LINK

    @pytest.mark.parametrize("number", [1, 2], ids=["in its place", "as well"])
    def test_a_request_that_the_certificate_does_not_name(self, space, rng, number):
        record = parse((space.evidence / request_name(2, 1)).read_bytes(), Request)
        data = seal(replace(record.header, nonce=OTHER), record.body, OPERATOR)
        (space.evidence / request_name(2, number)).write_bytes(data)
        assert check_that_stops(space) == Check.LINK

    def test_a_proof_moved_to_another_request_with_the_same_mask(self, space):
        change_request(space, nonce=OTHER)
        assert check_that_stops(space) == Check.RELATION

    def test_a_request_answered_twice(self, space):
        shutil.copy(space.evidence / request_name(1, 1), space.evidence / request_name(2, 1))
        change_request(space)
        assert check_that_stops(space) == Check.REPLAY

    def test_a_request_listed_twice(self, space):
        shutil.copy(space.evidence / request_name(2, 1), space.evidence / request_name(2, 2))
        resign(space, SECOND, requests=(resign(space, request_name(2, 1)),) * 2)
        assert check_that_stops(space) == Check.REPLAY

    def test_a_request_that_was_never_answered(self, space, rng):
        asked = kit.request(space, kit.random_masks(space, rng))
        assert check_that_stops(space, request=asked) == Check.ANSWERED


class TestFormat:
    @pytest.mark.parametrize(
        "body",
        [
            zlib.compress(b"\0\0"),
            zlib.compress(b"\1"),
            zlib.compress(b"\1\0\0"),
            zlib.compress(b"\1\2"),
            zlib.compress(b"\1\0") + b"\0",
            zlib.compress(b"\1\0")[:-1],
            zlib.compress(bytes(10**7)),
            b"no zlib",
        ],
        ids=["empty", "short", "long", "spare bit", "trailing", "cut", "bomb", "corrupt"],
    )
    def test_a_bad_mask(self, space, body):
        change_request(space, body=body)
        assert check_that_stops(space) == Check.FORMAT

    @pytest.mark.parametrize(
        ("changes", "check"),
        [
            ({"groups": 2}, Check.FORMAT),
            ({"input_axis": 0}, Check.FORMAT),
            ({"shape": (0, 3)}, Check.FORMAT),
            ({"exponent": 1000}, Check.FORMAT),
            ({"name": "w\x1b[2J"}, Check.FORMAT),
            ({"rank": 4}, Check.LIMITS),
            ({"shape": (3, 2**14 + 1)}, Check.LIMITS),
            ({"shape": (2**20, 2**13)}, Check.LIMITS),
            ({"shape": (2**32, 1), "rank": 1}, Check.LIMITS),
            ({"shape": (2**18, 2**14)}, Check.FORMAT),
        ],
        ids=str,
    )
    def test_a_tensor_that_makes_no_sense_or_is_too_large(self, space, changes, check):
        change_tensor(space, **changes)
        assert check_that_stops(space) == check

    def test_two_tensors_of_one_name(self, space):
        resign(space, ENROLLMENT, tensors=kit.history(space).enrollment.header.tensors * 2)
        with pytest.raises(Rejected, match="same name"):
            verify(space.evidence)

    @pytest.mark.parametrize(
        "parameters", [{}, {"width": 256, "part_bits": 21}, {"width": 512, "part_bits": 40}]
    )
    def test_parameters_out_of_range(self, space, parameters):
        resign(space, ENROLLMENT, parameters=parameters)
        with pytest.raises(Rejected, match="parameters"):
            verify(space.evidence)

    def test_parts_too_small_for_their_curvature(self, space):
        change_tensor(space, shape=(512, 512), rank=512)
        resign(space, ENROLLMENT, parameters={"width": 512, "part_bits": 9})
        assert check_that_stops(space) == Check.LIMITS

    def test_a_link_that_cannot_be_followed(self, space):
        (space.evidence / certificate_name(3)).symlink_to("x" * 300)
        with pytest.raises(InputError, match="cannot read"):
            verify(space.evidence)

    def test_sizes_at_which_norms_could_wrap(self, space, monkeypatch):
        monkeypatch.setattr(Enrollment, "check", lambda _: None)  # the limits come far earlier
        change_tensor(space, shape=(2**32, 2**32, 2**12))
        assert check_that_stops(space) == Check.NO_WRAP

    @pytest.mark.parametrize(
        "change",
        [
            lambda text: text.replace(b":", b": ", 1),
            lambda text: text.replace(b"{", b'{"previous":"%s",' % OTHER.encode()),
            lambda text: text.replace(b"{", b'{"more":1,'),
            lambda _: b"[" * 100_000,
        ],
        ids=["a space", "a repeated key", "an unknown key", "deep"],
    )
    def test_a_header_that_is_not_canonical(self, space, change):
        with pytest.MonkeyPatch.context() as patch:
            record = parse((space.evidence / SECOND).read_bytes(), Certificate)
            text = change(record.header.encode())
            patch.setattr(Certificate, "encode", lambda _: text)
            data = seal(record.header, record.body, private_key(space.key))
        (space.evidence / SECOND).write_bytes(data)
        assert check_that_stops(space) == Check.FORMAT

    def test_a_record_of_another_kind(self, space):
        data = (space.evidence / SECOND).read_bytes()
        (space.evidence / SECOND).write_bytes(data[:9] + b"R" + data[10:])
        assert check_that_stops(space) == Check.FORMAT

    @pytest.mark.parametrize("size", [0, 20, 100])
    def test_a_record_that_is_cut_short(self, space, size):
        (space.evidence / SECOND).write_bytes((space.evidence / SECOND).read_bytes()[:size])
        with pytest.raises(Rejected, match="cut short"):
            verify(space.evidence)

    def test_an_oversized_header(self, space):
        data = (space.evidence / SECOND).read_bytes()
        (space.evidence / SECOND).write_bytes(data[:12] + b"\xff" * 4 + data[16:])
        assert check_that_stops(space) == Check.LIMITS

    def test_an_oversized_file_is_not_read(self, space):
        with (space.evidence / SECOND).open("r+b") as file:
            file.truncate(2**40)
        with pytest.raises(InputError, match="limit"):
            verify(space.evidence)

    def test_a_device_in_a_records_place(self, space):
        (space.evidence / SECOND).unlink()
        (space.evidence / SECOND).symlink_to("/dev/zero")
        with pytest.raises(InputError, match="not a regular file"):
            verify(space.evidence)

    @pytest.mark.parametrize(
        "change",
        [
            lambda space: resign(space, ENROLLMENT, backend="later"),
            lambda space: change_tensor(space, curvature="later"),
            lambda space: (space.evidence / FIRST).write_bytes(b"zkunlearnC\3" + bytes(99)),
        ],
    )
    def test_a_later_format_asks_for_an_upgrade(self, space, change):
        change(space)
        with pytest.raises(InputError, match="upgrade"):
            verify(space.evidence)


class TestEveryByte:
    @pytest.mark.parametrize("name", [ENROLLMENT, request_name(1, 1), FIRST])
    def test_any_changed_byte_is_refused(self, space, name):
        """`verify` reads every record through `History` before it looks at the proof."""
        files = {file.name: file.read_bytes() for file in space.evidence.iterdir()}
        for at in range(len(data := files[name])):
            files[name] = data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
            with pytest.raises((Rejected, InputError)):
                kit.History(files[ENROLLMENT]).append(files[FIRST], [files[request_name(1, 1)]])

    def test_changed_proof_bytes_are_refused_even_when_signed(self, space):
        for file in space.evidence.glob("000002*"):
            file.unlink()
        body = parse((space.evidence / FIRST).read_bytes(), Certificate).body
        for at in range(0, len(body), 151):
            resign(space, FIRST, body=body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :])
            assert check_that_stops(space) != Check.SIGNATURE
