"""Commits to a record's hidden tensors, and has ezkl prove its statements one at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...circuits.errors import InputError
from ...circuits.ezkl.columns import MAX_STEPS
from ...circuits.ezkl.engine import Engine
from ...circuits.ezkl.plan import TILE, Hidden, Plan, Public, challenge
from ...circuits.ezkl.salts import Salts, decode_salts, encode_salts
from ...circuits.ezkl.srs import Srs
from ...circuits.mask import Mask
from ...circuits.progress import log, track
from ...circuits.records import Certificate, Enrollment, Tensor
from ..step import WHOLE, Step
from ..witness import Witness
from .cost import cost_of
from .values import Values


@dataclass(frozen=True)
class EzklProver:
    """`scratch` is a private folder, since ezkl takes the witness as a file."""

    srs: Srs
    scratch: Path
    max_steps: int = MAX_STEPS

    def parameters_for(self, tensors: Sequence[Tensor]) -> dict[str, int]:
        """The SRS decides the circuits' rows."""
        return {"logrows": self.srs.logrows, "tile": TILE}

    def prove_enrollment(
        self,
        enrollment: Enrollment,
        weights: Callable[[int, tuple[slice, slice]], np.ndarray],
        factors: Callable[[int], np.ndarray],
    ) -> tuple[bytes, Witness]:
        """An enrollment's body."""
        plan, each = Plan(enrollment), range(len(enrollment.tensors))
        log.info("%s", cost_of(enrollment))
        values = Values(plan, [weights(t, WHOLE) for t in each], [factors(t) for t in each])
        body, salts = prove(Engine(self.srs, self.scratch), values, {})
        kept = (encode_salts(salts, plan.committed(matrix)) for matrix in ("weights", "factor"))
        return body, Witness(*kept)

    def prove_step(
        self,
        enrollment: Enrollment,
        certificate: Certificate,
        before: object,
        witness: Witness,
        step: Step,
        mask: Mask,
    ) -> tuple[bytes, Witness]:
        """A certificate's body."""
        plan, each = Plan(enrollment, certificate), range(len(enrollment.tensors))
        solved = [step.solve(t, mask.view(t)) for t in each]
        after, old = [s.after for s in solved], [s.after - s.delta for s in solved]
        values = Values(plan, after, [step.factor(t) for t in each], old, mask)
        ends = [
            (role, tiles[-1]) for tiles in plan.tiles["weights"] for role in ("norm", "residual")
        ]
        if any(values.budget(*end) < 0 for end in ends):
            raise InputError(
                "this update cannot be brought within the tolerance; use a smaller mask"
            )
        body, salts = prove(Engine(self.srs, self.scratch), values, known_salts(plan, witness))
        return body, Witness(encode_salts(salts, plan.committed("weights")), witness.factors)


def known_salts(plan: Plan, witness: Witness) -> Salts:
    """Those of W and L, which earlier records have committed to."""
    old = decode_salts(witness.weights, plan.committed("weights", "w"), plan.columns)
    return old | decode_salts(witness.factors, plan.committed("factor"), plan.columns)


def prove(engine: Engine, values: Values, known: Salts) -> tuple[bytes, Salts]:
    """A record's body, and all salts. `verifier.ezkl` is the twin."""
    plan, seeds, body = values.plan, {}, bytearray(engine.srs.digest)
    fresh = {item: plan.columns.fresh_salts(item.size) for items in plan.rounds for item in items}
    salts = known | fresh

    def columns(items: Sequence[Hidden | Public]) -> Iterator[list[int]]:
        for item in items:
            if isinstance(item, Public):
                yield from plan.columns.cut(plan.public(item, seeds, values.mask))
            else:
                b = challenge(seeds["b"], item.tile.shape[2]) if item.role == "v" else None
                yield from plan.columns.cut(values.of(item, b), salts[item])

    for items, label in zip(plan.rounds, ("b", "alpha"), strict=True):
        body += b"".join(engine.commit(columns(items)))
        seeds[label] = plan.seed(label, bytes(body))
    for statement in track(plan.statements, "Proving", len(plan.statements)):
        proof = engine.prove(statement.circuit, list(columns(statement.inputs)))
        body += len(proof).to_bytes(4, "little") + proof
    return bytes(body), salts
