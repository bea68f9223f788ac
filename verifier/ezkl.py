"""The verifier's side of the `ezkl` backend. ezkl itself compares no commitment with anything."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..circuits.envelope import Cursor, Record
from ..circuits.errors import Check, InputError, require
from ..circuits.evidence import EvidenceFolder
from ..circuits.ezkl.columns import POINT_BYTES
from ..circuits.ezkl.engine import Engine
from ..circuits.ezkl.graphs import Circuit
from ..circuits.ezkl.plan import Hidden, Plan, Public
from ..circuits.ezkl.salts import decode_salts
from ..circuits.ezkl.srs import Srs, ceremony_srs, given_srs, is_ceremony
from ..circuits.files import StrPath, new_folder
from ..circuits.fixed_point import open_steps
from ..circuits.mask import Mask
from ..circuits.progress import track
from ..circuits.records import EZKL, Certificate, Enrollment
from ..circuits.release import EditableFile
from .history import History

Points = dict[Hidden | Public, bytes]  # each tensor's columns, joined

_DIGEST_BYTES = 32


@dataclass(frozen=True)
class Commitments:
    """The current weights' tiles, and the curvature's."""

    weights: Points
    factors: Points


class EzklBackend:
    """The SRS is the caller's or the ceremony's, and the keys are derived from it here."""

    def __init__(self, enrollment: Enrollment, srs: StrPath | None) -> None:
        self._plan, self._srs = Plan(enrollment), given_srs(srs)
        self.setup = "ceremony" if self._srs is None or self._srs.from_ceremony else "given"

    def check_enrollment(self, record: Record[Enrollment]) -> None:
        """W and L are short integers, zero on the padding, and within their norm bounds."""
        self._check(self._plan, record.body, {}, None)

    def check_step(
        self, enrollment: Enrollment, record: Record[Certificate], mask: Mask, before: Commitments
    ) -> None:
        """The new weights satisfy the relation, given the old ones and all masks so far."""
        plan = Plan(enrollment, record.header)
        old: Points = dict(
            zip(plan.committed("weights", "w"), before.weights.values(), strict=True)
        )
        self._check(plan, record.body, old | before.factors, mask)

    def check_weights(
        self, enrollment: Enrollment, committed: Commitments, file: EditableFile, blinds: bytes
    ) -> None:
        """The file's weights and the salts give the same commitments."""
        plan, tensors = self._plan, enrollment.tensors
        salts = decode_salts(blinds, plan.committed("weights"), plan.columns)
        steps = [open_steps(file.view(t), tensor.exponent) for t, tensor in enumerate(tensors)]
        tiles = ((item.tile.of(steps[item.tile.tensor]), own) for item, own in salts.items())
        found = Engine(self._trusted()).commit(c for tile in tiles for c in plan.columns.cut(*tile))
        same = b"".join(found) == b"".join(committed.weights[item] for item in salts)
        require(same, Check.WEIGHTS, "the release's editable weights are not the committed ones")

    def stored_rows(
        self, enrollment: Enrollment, first: bytes, latest: bytes | None
    ) -> Commitments:
        """The commitments in an enrollment's body and in the last certificate's, unchecked."""
        cursor, plan = Cursor(first[_DIGEST_BYTES:]), self._plan
        weights, factors = (_take(cursor, plan, plan.committed(m)) for m in ("weights", "factor"))
        if latest is not None:
            weights = _take(Cursor(latest[_DIGEST_BYTES:]), plan, plan.committed("weights"))
        return Commitments(weights, factors)

    def _check(self, plan: Plan, body: bytes, known: Points, mask: Mask | None) -> None:
        cursor, points, seeds = Cursor(body), dict(known), {}
        named = cursor.take(_DIGEST_BYTES)
        for items, label in zip(plan.rounds, ("b", "alpha"), strict=True):
            points |= _take(cursor, plan, items)
            seeds[label] = plan.seed(label, cursor.taken)
        proofs = [cursor.take(int.from_bytes(cursor.take(4), "little")) for _ in plan.statements]
        cursor.finish()
        pairs = list(zip(plan.statements, proofs, strict=True))
        short = all(len(proof) <= plan.longest_proof(s.circuit) for s, proof in pairs)
        require(short, Check.FORMAT, "a proof is too long for its circuit")

        engine = Engine(self._trusted(named))
        points |= _public_points(engine, plan, seeds, mask)
        by_circuit: dict[Circuit, list[bytes]] = defaultdict(list)
        for statement, proof in pairs:
            about = proof.startswith(b"".join(points[item] for item in statement.inputs))
            require(about, Check.COMMITMENT, "a proof is not about the committed values")
            by_circuit[statement.circuit].append(proof)
        for circuit, own in track(by_circuit.items(), "Checking circuits", len(by_circuit)):
            require(engine.verify(circuit, own), Check.HALO2, f"a proof of {circuit.name} fails")

    def _trusted(self, named: bytes | None = None) -> Srs:
        """`named` is the hash of the SRS that the prover used."""
        logrows = self._plan.columns.logrows
        if self._srs is None and (named is None or is_ceremony(named, logrows)):
            self._srs = ceremony_srs(logrows)
        if (
            self._srs is None
            or self._srs.logrows != logrows
            or named not in (None, self._srs.digest)
        ):
            used = "the public ceremony's" if self.setup == "ceremony" else "the one that you gave"
            raise InputError(
                f"the proofs were made under another SRS than {used}. Whoever made an SRS can "
                "forge proofs under it: give that file as --srs only if you trust them"
            )
        return self._srs


def export_circuits(evidence: StrPath, out: StrPath) -> list[Path]:
    """Write the graph of each circuit that a chain's proofs are about, into a new folder."""
    enrollment = History(EvidenceFolder(Path(evidence)).enrollment()).enrollment.header
    if enrollment.backend != EZKL:
        raise InputError(
            f"the {enrollment.backend} backend has no graphs; enroll with --backend {EZKL}"
        )
    plan = Plan(enrollment)
    graphs = {f"{s.circuit.name}.onnx": s.circuit for s in plan.enrolling + plan.stepping}
    with new_folder(Path(out)) as draft:
        for name, circuit in graphs.items():
            (draft / name).write_bytes(circuit.graph(plan.columns).SerializeToString())
    return [Path(out) / name for name in graphs]


def _take(cursor: Cursor, plan: Plan, items: Sequence[Hidden | Public]) -> Points:
    return {item: cursor.take(POINT_BYTES * plan.columns.count(item.size)) for item in items}


def _public_points(
    engine: Engine, plan: Plan, seeds: dict[str, bytes], mask: Mask | None
) -> Points:
    """The masks, the challenges and the bounds, committed without salts."""
    items = list(
        dict.fromkeys(i for s in plan.statements for i in s.inputs if isinstance(i, Public))
    )
    columns = (c for item in items for c in plan.columns.cut(plan.public(item, seeds, mask)))
    return _take(Cursor(b"".join(engine.commit(columns))), plan, items)
