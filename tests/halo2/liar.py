"""An operator who hands ezkl any values at all, and the same statements in onnxruntime."""

import secrets
from dataclasses import dataclass, field

import numpy as np
import onnxruntime

from tests import kit
from zkunlearn.circuits.envelope import parse, seal
from zkunlearn.circuits.errors import Rejected
from zkunlearn.circuits.ezkl.engine import Engine
from zkunlearn.circuits.ezkl.plan import Plan, Public, challenge
from zkunlearn.circuits.keys import public_hex
from zkunlearn.circuits.mask import Mask
from zkunlearn.circuits.records import Certificate, Enrollment, Tensor
from zkunlearn.prover.ezkl.proof import prove
from zkunlearn.prover.ezkl.values import Values
from zkunlearn.verifier.ezkl import EzklBackend


@dataclass
class Lying(Values):
    """`lies` maps a role to a function of its honest values."""

    lies: dict = field(default_factory=dict)

    def of(self, item, b=None):
        return self.lies.get(item.role, lambda values: values)(
            np.array(super().of(item, b), object)
        )


def header_of(weights, factors, tile=4096):
    tensors = tuple(
        Tensor(f"w{k}", (len(w) * w.shape[1], w.shape[2]), 1, -22, "layer", len(w), f.shape[2])
        for k, (w, f) in enumerate(zip(weights, factors, strict=True))
    )
    key, parameters = public_hex(kit.OPERATOR.public_key()), {"logrows": 10, "tile": tile}
    return Enrollment(key, key, (key,), secrets.token_hex(32), "ezkl", parameters, tensors)


def certificate():
    return Certificate(*(secrets.token_hex(32) for _ in range(2)), (secrets.token_hex(32),))


def record(header, body):
    return parse(seal(header, body, kit.OPERATOR), type(header))


def failing(action):
    try:
        action()
    except Rejected as error:
        return error.check
    return None


class Operator:
    def __init__(self, srs, srs_file, weights, factors, tile=4096, lies=None):
        self.header, self.engine = header_of(weights, factors, tile), Engine(srs)
        self.weights, self.factors, self.plan = weights, factors, Plan(self.header)
        values = Lying(self.plan, weights, factors, lies=lies or {})
        self.body, self.salts = prove(self.engine, values, {})
        self.backend = EzklBackend(self.header, srs_file)
        self.committed = self.backend.stored_rows(self.header, self.body, None)

    def enrollment_fails(self, body=None):
        return failing(
            lambda: self.backend.check_enrollment(record(self.header, body or self.body))
        )

    def step(self, masks, after, lies=None, weights=None, factors=None):
        """A certificate's header and body. The last two stand in for the enrolled values."""
        header, mask = certificate(), Mask.of(self.header.tensors, masks)
        plan = Plan(self.header, header)
        known = {item: self.salts[item] for item in plan.committed("factor")}
        known |= {item._replace(role="w"): self.salts[item] for item in plan.committed("weights")}
        before, factors = weights or self.weights, factors or self.factors
        values = Lying(plan, after, factors, before, mask, lies=lies or {})
        return header, prove(self.engine, values, known)[0]

    def step_fails(self, masks, header, body):
        given = self.header, record(header, body), Mask.of(self.header.tensors, masks)
        return failing(lambda: self.backend.check_step(*given, self.committed))


def holds_in_onnxruntime(values, graph_of=None):
    """Whether every statement's graph gives zeros. It works modulo 2^64: keep tensors small."""
    plan, seeds = values.plan, {"b": secrets.token_bytes(32), "alpha": secrets.token_bytes(32)}
    graph_of = graph_of or (lambda circuit: circuit.graph(plan.columns).SerializeToString())

    def array(item):
        if isinstance(item, Public):
            return plan.public(item, seeds, values.mask)
        return values.of(item, challenge(seeds["b"], item.tile.shape[2]))

    def outputs(statement):
        session = onnxruntime.InferenceSession(graph_of(statement.circuit))
        columns = [column for item in statement.inputs for column in plan.columns.cut(array(item))]
        wrapped = (np.array([v % 2**64 for v in c], np.uint64).view(np.int64) for c in columns)
        names = (given.name for given in session.get_inputs())
        return session.run(None, dict(zip(names, wrapped, strict=True)))[0]

    return not any(outputs(statement).any() for statement in plan.statements)
