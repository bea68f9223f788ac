"""What ezkl gets wrong or leaves to its caller."""

import hashlib
import json
import shutil
import sys
from dataclasses import dataclass
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest

from tests.halo2 import liar
from tests.halo2.test_agreement import FACTOR, MASK, WEIGHTS, solved
from zkunlearn.circuits.errors import Check, Error, InputError
from zkunlearn.circuits.ezkl import engine
from zkunlearn.circuits.ezkl import srs as setups
from zkunlearn.circuits.ezkl.builder import Builder, Value
from zkunlearn.circuits.ezkl.columns import SALTS
from zkunlearn.circuits.ezkl.engine import Engine, make_srs
from zkunlearn.circuits.ezkl.graphs import Circuit
from zkunlearn.circuits.ezkl.plan import Plan
from zkunlearn.verifier.ezkl import EzklBackend


@pytest.fixture(scope="module")
def operator(srs, srs_file):
    return liar.Operator(srs, srs_file, [WEIGHTS], [FACTOR])


@pytest.fixture(scope="module")
def honest(operator):
    return operator.step([MASK], [solved()])


@dataclass(frozen=True)
class Sketch:
    """A graph over three committed 2 x 2 matrices."""

    name: str
    equation: object

    def graph(self, columns):
        builder = Builder(columns)
        builder.demand_zero(self.equation(*(builder.committed(n, (2, 2)) for n in "abc")))
        return builder.model("sketch")


def test_products_are_tied_to_the_circuit(srs):
    one = Sketch("ab-ac", lambda a, b, c: a @ b - a @ c)
    other = Sketch("ac-ab", lambda a, b, c: a @ c - a @ b)
    keys = [(Engine(srs).keys(c, for_proving=False) / "vk").read_bytes() for c in (one, other)]
    assert keys[0] != keys[1]


def test_large_numbers_reach_the_circuit_exactly(srs):
    circuit, runner = Sketch("a*b-c", lambda a, b, c: a * b - c), Engine(srs)
    a = np.full((2, 2), 2**100 + 1, object)
    for c, valid in ((a * a, True), (a * a - 1, False)):
        proof = runner.prove(circuit, [runner.columns.cut(v)[0] for v in (a, a, c)])
        assert runner.verify(circuit, [proof]) == valid


def test_constants_that_ezkl_would_alter_are_not_built(srs):
    value = Builder(Engine(srs).columns).committed("a", (1,))
    for constant in (2**24 + 1, 4):
        with pytest.raises(AssertionError):
            value * constant


def test_a_circuit_with_a_look_up_gets_no_key(srs, operator):
    def compared(a: Value, b: Value, c: Value):
        return a.builder.node("Max", [a, b], a.shape) - c

    with pytest.raises(Error, match="look-ups"):
        Engine(srs).keys(Sketch("max", compared), for_proving=False)
    for statement in operator.plan.enrolling:
        keys = operator.engine.keys(statement.circuit, for_proving=False)
        settings = json.loads((keys / "settings.json").read_text())
        assert settings["required_lookups"] == settings["required_range_checks"] == []


def test_two_proofs_of_the_same_weights_share_no_private_point(operator, honest):
    """So a guess can be confirmed neither by a commitment, nor by anything in a proof."""
    plan, (_, again) = Plan(operator.header, honest[0]), operator.step([MASK], [solved()])
    count = sum(len(items) for items in plan.rounds)
    points = [{body[32 + 64 * k :][:64] for k in range(count)} for body in (honest[1], again)]
    assert not points[0] & points[1]
    words = [{body[k : k + 32] for k in range(0, len(body), 4)} for body in (honest[1], again)]
    public = {operator.body[k : k + 32] for k in range(0, len(operator.body), 4)}
    assert len((words[0] & words[1]) - public) < 300 < len(words[0]) / 5  # masks, bounds, zeros
    guess = operator.engine.commit(plan.columns.cut(WEIGHTS))
    assert guess[0] not in operator.body
    assert all(len(set(salts)) == SALTS for salts in operator.salts.values())


class TestCommitmentsAreCompared:
    def test_other_weights_before(self, operator):
        other = WEIGHTS + 1
        made = operator.step([MASK], [solved(other)], weights=[other])
        assert operator.step_fails([MASK], *made) == Check.COMMITMENT

    def test_another_curvature(self, operator):
        other = FACTOR // 2
        made = operator.step([MASK], [solved(factor=other)], factors=[other])
        assert operator.step_fails([MASK], *made) == Check.COMMITMENT

    def test_another_mask(self, operator, honest):
        assert operator.step_fails([MASK], *honest) is None
        assert operator.step_fails([~MASK], *honest) == Check.COMMITMENT

    def test_a_proof_from_another_certificate(self, operator, honest):
        assert operator.step_fails([MASK], liar.certificate(), honest[1]) == Check.COMMITMENT

    def test_commitments_swapped_into_a_proof(self, operator, honest):
        own = operator.committed.weights.popitem()
        operator.committed.weights[own[0]] = other = operator.engine.commit([[1]])[0]
        try:
            assert (
                operator.step_fails([MASK], honest[0], honest[1].replace(own[1], other))
                == Check.HALO2
            )
        finally:
            operator.committed.weights[own[0]] = own[1]


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (lambda body: body[:-1], Check.FORMAT),
        (lambda body: body + b"\0", Check.FORMAT),
        (lambda body: body[:-1] + bytes([body[-1] ^ 1]), Check.HALO2),
        (lambda body: body[:-3000] + b"\xff" * 3000, Check.HALO2),
    ],
)
def test_a_damaged_body(operator, change, check):
    assert operator.enrollment_fails(change(operator.body)) == check


def test_a_proof_with_much_after_its_end(operator):
    start = 32 + 64 * sum(len(items) for items in operator.plan.rounds)
    end = start + 4 + int.from_bytes(operator.body[start : start + 4], "little")
    longer = operator.body[start + 4 : end] + bytes(10**5)
    body = operator.body[:start] + len(longer).to_bytes(4, "little") + longer + operator.body[end:]
    assert operator.enrollment_fails(body) == Check.FORMAT


class TestTheSrs:
    def test_proofs_under_the_provers_own_are_not_checked_under_it(self, operator, tmp_path):
        (tmp_path / "mine").write_bytes((mine := make_srs(10)).data)
        for trusted in (None, tmp_path / "mine"):
            with pytest.raises(InputError, match="another SRS"):
                EzklBackend(operator.header, trusted).check_enrollment(
                    liar.record(operator.header, operator.body)
                )
        renamed = liar.record(operator.header, mine.digest + operator.body[32:])
        backend = EzklBackend(operator.header, tmp_path / "mine")
        assert liar.failing(lambda: backend.check_enrollment(renamed)) == Check.COMMITMENT

    @pytest.fixture
    def served(self, srs, tmp_path, monkeypatch):
        (folder := tmp_path / "served").mkdir()
        (folder / "kzg10.srs").write_bytes(srs.data)
        server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
        Thread(target=partial(server.serve_forever, 0.01)).start()
        monkeypatch.setattr(
            setups, "CEREMONY_URL", f"http://127.0.0.1:{server.server_port}/kzg{{}}.srs"
        )
        monkeypatch.setitem(setups.CEREMONY_SHA256, 10, hashlib.sha256(srs.data).hexdigest())
        monkeypatch.setenv("ZKUNLEARN_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield folder / "kzg10.srs"
        server.shutdown()
        server.server_close()

    def test_the_ceremonys_is_the_default_and_the_verifier_derives_its_keys(
        self, operator, served, tmp_path
    ):
        backend = EzklBackend(operator.header, None)
        backend.check_enrollment(liar.record(operator.header, operator.body))
        assert backend.setup == "ceremony"
        assert list(tmp_path.glob("cache/ezkl/*/vk"))
        assert not list(tmp_path.glob("cache/ezkl/*/pk"))

    def test_it_is_fetched_once_and_again_if_the_copy_is_altered(self, srs, served, tmp_path):
        assert setups.ceremony_srs(10) == srs
        served.rename(aside := tmp_path / "aside")
        assert setups.ceremony_srs(10) == srs
        (tmp_path / "cache/ezkl/kzg10.srs").write_bytes(srs.data[:-1] + bytes([srs.data[-1] ^ 1]))
        with pytest.raises(InputError, match="cannot download"):
            setups.ceremony_srs(10)
        aside.rename(served)
        assert setups.ceremony_srs(10) == srs

    @pytest.mark.parametrize("extra", [b"", b"more" * 10**6])
    def test_another_file_is_refused_and_not_kept(self, served, extra, tmp_path):
        served.write_bytes(make_srs(10).data + extra)
        with pytest.raises(InputError, match="not the ceremony's"):
            setups.ceremony_srs(10)
        assert not list(tmp_path.glob("cache/ezkl/*"))

    def test_a_file_that_is_none(self, srs, tmp_path):
        (tmp_path / "short").write_bytes(srs.data[:-1])
        with pytest.raises(InputError, match="not an SRS"):
            setups.given_srs(tmp_path / "short")


class TestTheChild:
    def test_a_hang(self, srs, monkeypatch):
        monkeypatch.setattr(engine, "TIME_LIMIT", 0.01)
        with pytest.raises(Error, match="did not finish"):
            make_srs(16)

    def test_a_panic_is_one_line_and_no_noise(self, srs, capfd):
        with pytest.raises(Error, match="ezkl failed in `prove`") as raised:
            Engine(srs).prove(Circuit("curvature", (1, 1, 1)), [[1]])
        assert "\n" not in str(raised.value)
        assert capfd.readouterr() == ("", "")

    def test_a_kill(self, tmp_path, monkeypatch):
        (tmp_path / "dies.py").write_text("import os; os.kill(os.getpid(), 9)")
        monkeypatch.setattr(engine, "_WORKER", tmp_path / "dies.py")
        with pytest.raises(Error, match="killed by signal 9"):
            make_srs(10)

    def test_it_leaves_the_home_folder_and_the_scratch_folder_empty(
        self, srs, tmp_path, monkeypatch
    ):
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("EZKL_REPO_PATH", str(tmp_path / "theirs"))
        assert Engine(srs, tmp_path).commit([[1, 2]])
        assert not list(tmp_path.iterdir())

    def test_only_the_child_imports_it_and_its_absence_is_explained(self, srs, monkeypatch):
        assert "ezkl" not in sys.modules
        monkeypatch.setattr(engine.metadata, "distributions", lambda name: [])
        with pytest.raises(InputError, match="no licence"):
            Engine(srs)


def test_keys_are_the_same_for_everybody(srs, operator):
    circuit = operator.plan.enrolling[1].circuit
    first = (folder := Engine(srs).keys(circuit, for_proving=True) / "vk").read_bytes()
    shutil.rmtree(folder.parent)
    assert (Engine(srs).keys(circuit, for_proving=False) / "vk").read_bytes() == first
