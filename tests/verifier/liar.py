"""An operator with valid keys who builds chains with the naive prover."""

import copy
import secrets

import numpy as np
import pytest

from tests import kit
from tests.verifier import naive
from tests.verifier.naive import Rows, Witness, pad
from zkunlearn.circuits import evidence
from zkunlearn.circuits.envelope import parse, seal
from zkunlearn.circuits.errors import Rejected
from zkunlearn.circuits.keys import public_hex
from zkunlearn.circuits.mask import Mask
from zkunlearn.circuits.records import Certificate, Enrollment, Request, Tensor
from zkunlearn.circuits.requests import sign_request
from zkunlearn.prover.solve import Curvature
from zkunlearn.verifier import verify
from zkunlearn.verifier.sumcheck.equations import Equations

KEY = kit.OPERATOR


def padded_mask(mask):
    return 1 - pad(~mask * 1)


class Operator:
    """`weights` and `factors` are lists of real arrays. `edit` changes them after padding."""

    def __init__(self, weights, factors, lies=None, edit=None):
        self.shapes = [w.shape for w in weights]
        self.weights, self.factors = [pad(w) for w in weights], [pad(f) for f in factors]
        self.factor_shapes = [f.shape for f in factors]
        if edit:
            edit(self)
        tensors = tuple(
            Tensor(f"w{k}", (g * m, n), 1, -22, "layer", g, f.shape[2])
            for k, ((g, m, n), f) in enumerate(zip(self.shapes, factors, strict=True))
        )
        key = public_hex(KEY.public_key())
        parameters = {"width": naive.WIDTH, "part_bits": 22}
        model = secrets.token_hex(32)
        self.header = Enrollment(key, key, (key,), model, "sumcheck", parameters, tensors)
        self.rows = [*map(Rows.of, self.weights, self.shapes)]
        self.factor_rows = [*map(Rows.of, self.factors, self.factor_shapes)]
        witnesses, bounds = [], []
        for k, (g, m, n) in enumerate(self.shapes):
            for shape, values, rows in (
                (self.shapes[k], self.weights[k], self.rows[k]),
                (self.factor_shapes[k], self.factors[k], self.factor_rows[k]),
            ):
                witnesses.append(Witness(shape, values, rows, padded_mask(np.zeros(shape, bool))))
            bounds += [(g * m * n * 2**44,), (100 * g * n * 2**14,)]
        body = naive.prove("enrollment", self.header, witnesses, bounds, lies or {})
        self.files = {evidence.ENROLLMENT: seal(self.header, body, KEY)}
        self.first = self.latest = parse(self.files[evidence.ENROLLMENT], Enrollment).digest
        self.masks = [np.zeros(shape, bool) for shape in self.shapes]
        self.steps = 0

    def solved(self, masks, weights=None, factors=None):
        """The honest new weights, padded."""
        results = []
        for k, mask in enumerate(masks):
            w = (weights or self.weights)[k][tuple(map(slice, self.shapes[k]))].astype(np.int64)
            f = (factors or self.factors)[k][tuple(map(slice, self.factor_shapes[k]))]
            groups = zip(w, f.astype(np.int64), mask, strict=True)
            results.append(pad(np.stack([Curvature(f).solve(w, m).after for w, f, m in groups])))
        return results

    def step(self, masks, after=None, lies=None, weights=None, factors=None, proved_masks=None):
        """A copy with one more certificate. The last three stand in for the enrolled values."""
        new = copy.copy(self)
        new.steps, new.masks = (
            self.steps + 1,
            [a | b for a, b in zip(self.masks, masks, strict=True)],
        )
        proved_masks = proved_masks or new.masks
        new.weights = after or self.solved(proved_masks, weights, factors)
        new.rows = [*map(Rows.of, new.weights, self.shapes)]
        request = sign_request(Mask.of(self.header.tensors, masks), self.first, self.latest, KEY)
        header = Certificate(self.first, self.latest, (parse(request, Request).digest,))
        witnesses = [
            Witness(
                shape,
                new.weights[k],
                new.rows[k],
                padded_mask(proved_masks[k]),
                new.weights[k] - (weights or self.weights)[k],
                new.rows[k] - self.rows[k],
                (factors or self.factors)[k],
                self.factor_rows[k],
            )
            for k, shape in enumerate(self.shapes)
        ]
        bounds = [(t.size * 2**56, t.size * (128 * 2**14) ** 2) for t in self.header.tensors]
        data = seal(header, naive.prove("certificate", header, witnesses, bounds, lies or {}), KEY)
        new.record = parse(data, Certificate)
        new.latest = new.record.digest
        names = evidence.request_name(new.steps, 1), evidence.certificate_name(new.steps)
        new.files = self.files | dict(zip(names, (request, data), strict=True))
        return new

    def write(self, folder):
        for name, data in self.files.items():
            (folder / name).write_bytes(data)
        return folder

    def stopped_by(self, folder):
        return stopped_by(lambda: verify(self.write(folder)))


def stopped_by(action):
    """Every check that fails. Where it is one alone, the lie would pass without that check."""
    failing, settle = set(), Equations.settle

    def observed(self):
        try:
            settle(self)
        except Rejected:
            failing.update(check for check, zero in self._zeros if not self._hold([zero]))
            raise

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Equations, "settle", observed)
        try:
            action()
        except Rejected as error:
            assert error.check == min(failing | {error.check})  # noqa: PT017
            return failing | {error.check}
    return set()
