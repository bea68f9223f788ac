"""A second prover, written from docs/protocol.md in Python integers, that lies on request.

Every message passes through `tell`. `lies` maps a message's name, or (part, name), to a function
that changes it. Apart from that the prover is honest. Tensors are object arrays that include their
padding, so that they can hold any field element anywhere.
"""

import hashlib
import secrets
import struct
from dataclasses import dataclass
from math import prod

import numpy as np
from py_arkworks_bls12381 import G1Point, Scalar

from zkunlearn.circuits.sumcheck.field import P
from zkunlearn.circuits.sumcheck.group import generators

WIDTH, WIDTH_BITS, TRIALS, LAMBDA = 512, 9, 320, 2**14
BASIS = generators(WIDTH)


def rand():
    return secrets.randbelow(P)


def log(size):
    return (size - 1).bit_length()


def vector(values):
    return np.array(list(values), object)


def pad(array):
    out = np.zeros([1 << log(size) for size in array.shape], object)
    out[tuple(map(slice, array.shape))] = array.astype(object)
    return out


def eq_table(point):
    return vector(
        prod(r if index >> bit & 1 else 1 - r for bit, r in enumerate(point)) % P
        for index in range(1 << len(point))
    )


def eq(left, right):
    return prod(a * b + (1 - a) * (1 - b) for a, b in zip(left, right, strict=True)) % P


def point_of(values, blind, value=0):
    terms = [(BASIS.blind, blind), (BASIS.value, value), *zip(BASIS.columns, values, strict=False)]
    terms = [(point, Scalar(int(x) % P)) for point, x in terms if x % P]
    return G1Point.multiexp_unchecked([t[0] for t in terms], [t[1] for t in terms])


@dataclass
class Rows:
    """A padded tensor as rows of WIDTH, with a blind for each. Rows left out have the blind 0."""

    values: np.ndarray
    blinds: np.ndarray
    stored: list

    @classmethod
    def of(cls, padded, real_shape):
        real = pad(np.ones(real_shape, int)).ravel()
        values = np.zeros(max(padded.size, WIDTH), object)
        values[: padded.size] = padded.ravel()
        stored = [k for k in range(len(values) // WIDTH) if real[k * WIDTH : (k + 1) * WIDTH].any()]
        blinds = vector(rand() if k in stored else 0 for k in range(len(values) // WIDTH))
        return cls(values.reshape(-1, WIDTH), blinds, stored)

    def points(self):
        return [point_of(self.values[k], self.blinds[k]) for k in self.stored]

    def __sub__(self, other):
        return Rows(self.values - other.values, self.blinds - other.blinds, self.stored)

    def claim(self, point, value):
        weights = eq_table(point[WIDTH_BITS:])
        columns = (list(point) + [0] * WIDTH_BITS)[:WIDTH_BITS]
        return weights @ self.values % P, weights @ self.blinds % P, columns, value


class Channel:
    """Hidden scalars are the vectors (value, blind)."""

    def __init__(self, lies, who, state=b"zkunlearn sumcheck 1" + b"\0" * 12):
        self.lies, self.who, self.state, self.data = lies, who, state, b""

    def tell(self, name, value):
        lie = self.lies.get((self.who, name)) or self.lies.get(name)
        return lie(value) if lie else value

    def absorb(self, label, data, kind=b"m"):
        framed = self.state + kind + bytes([len(label)]) + label.encode() + data
        self.state = hashlib.sha256(framed).digest()

    def context(self, label, data):
        self.absorb(label, self.tell(f"absorbed {label}", data))

    def squeeze(self, label, size):
        self.absorb(label, struct.pack("<Q", size), b"c")
        return hashlib.shake_256(self.state).digest(size)

    def draw(self, label, count=1):
        data = self.squeeze(label, 64 * count)
        return [int.from_bytes(data[64 * k : 64 * k + 64], "little") % P for k in range(count)]

    def draw_bits(self, label, columns):
        data = np.frombuffer(self.squeeze(label, TRIALS * columns // 8), np.uint8)
        return np.unpackbits(data, bitorder="little").reshape(TRIALS, columns).astype(object)

    def send(self, label, data):
        data = self.tell(f"bytes of {label}", data)
        self.data += data
        self.absorb(label, data)

    def send_points(self, label, points):
        self.send(label, b"".join(point.to_compressed_bytes() for point in points))

    def send_scalars(self, label, values, size=32):
        self.send(label, b"".join((int(x) % P).to_bytes(size, "little") for x in values))

    def hide(self, label, **values):
        hidden = [vector([self.tell(name, x) % P, rand()]) for name, x in values.items()]
        self.send_points(label, [point_of([], blind, value) for value, blind in hidden])
        return hidden

    def sumcheck(self, name, total, degree, rounds, function, tables):
        """Returns the final hidden value, the point, and each table's value there."""
        tables, point = [np.asarray(table, object).ravel() for table in tables], []
        for number in range(rounds):
            values = {
                f"{name} round {number} at {x}": function(*(bind(t, x) for t in tables)).sum()
                for x in (0, 2, 3)[:degree]
            }
            first, *rest = self.hide("round", **values)
            (r,) = self.draw("r")
            nodes = dict(enumerate([first, total - first, *rest]))
            total = sum(
                hidden * prod((r - j) * pow(i - j, -1, P) for j in nodes if j != i)
                for i, hidden in nodes.items()
            )
            total, tables = total % P, [bind(table, r) for table in tables]
            point.append(r)
        return total, point, [table[0] for table in tables]

    def products(self, name, pairs, total):
        nonces, extra = [vector([rand(), rand()]) for _ in pairs], rand()
        last = sum(n[0] * right for n, (_, right) in zip(nonces, pairs, strict=True))
        points = [point_of([], b, v) for v, b in (*nonces, last + vector([0, extra]))]
        self.send_points("product nonces", points)
        (c,) = self.draw("product c")
        answers = [x for n, (left, _) in zip(nonces, pairs, strict=True) for x in n + c * left]
        answers.append(extra + c * (total[1] - sum(left[0] * right[1] for left, right in pairs)))
        told = [self.tell(f"{name} answer {k}", x) for k, x in enumerate(answers)]
        self.send_scalars("product answers", told)

    def merge(self, claims):
        betas = self.draw("beta", len(claims))
        total = sum(beta * claim[3] for beta, claim in zip(betas, claims, strict=True))
        xs = np.concatenate([claim[0] for claim in claims])
        ys = np.concatenate([b * eq_table(c[2]) for b, c in zip(betas, claims, strict=True)])
        value, point, _ = self.sumcheck("merge", total, 2, WIDTH_BITS, np.multiply, [xs, ys])
        weights = [beta * eq(claim[2], point) for beta, claim in zip(betas, claims, strict=True)]
        row, blind = (sum(w * c[k] for w, c in zip(weights, claims, strict=True)) for k in (0, 1))
        return row % P, blind % P, point, value

    def open(self, claim):
        row, blind, point, value = claim
        (xi,) = self.draw("xi")
        nonces, extra = vector(rand() for _ in row), rand()
        self.send_points(
            "opening nonce", [point_of(nonces, extra, xi * (nonces @ eq_table(point)))]
        )
        (c,) = self.draw("opening c")
        answers = [*(nonces + c * row), extra + c * (blind + xi * value[1])]
        self.send_scalars("opening answers", self.tell("opening answers", answers))


def bind(table, r):
    return (table[::2] + r * (table[1::2] - table[::2])) % P


@dataclass
class Witness:
    """One part. `mask` is 1 on the padding. The last four are for a step only."""

    shape: tuple
    values: np.ndarray
    rows: Rows
    mask: np.ndarray
    delta: np.ndarray = None
    delta_rows: Rows = None
    factor: np.ndarray = None
    factor_rows: Rows = None


def prove_part(io, w):
    """Returns the hidden norms and the one claim that is left."""
    groups, lines, columns = w.values.shape
    mu = io.tell("mu", vector(secrets.randbelow(2**87) + 2**60 for _ in range(TRIALS)))
    mu_rows = Rows.of(pad(mu), (TRIALS,))
    io.send_points("mu", mu_rows.points())
    left, right = io.draw_bits("P", groups * lines), io.draw_bits("Q", columns)
    flat = w.values.reshape(-1, columns)
    z = io.tell("z", (mu + ((left @ flat) * right).sum(axis=1)) % P)
    io.send_scalars("z", z, 12)

    a = io.draw("a", 9)
    alpha = eq_table(a)[:TRIALS]
    step = w.delta is not None
    d = w.values * 0
    norms = {"q": (w.values**2).sum()}
    if step:
        d = io.tell("D", w.delta @ w.factor @ w.factor.transpose(0, 2, 1) + LAMBDA * w.delta)
        norms["s"] = ((1 - w.mask) * d**2).sum()
    h, *norms = io.hide("norms", h=alpha @ io.tell("mu for h", mu), **norms)
    g1, g2, g3 = io.draw("gamma", 3)
    total = g2 * norms[0] + g3 * (vector([alpha @ z, 0]) - h) + (norms[1] if step else 0)

    def summand(m, d, u, t):
        return (1 - m) * d * d + (g1 * m + g2) * u * u + g3 * t * u

    tables = [w.mask, d, w.values, (left.T * alpha) @ right]
    value, rho, (m, d, u, t) = io.sumcheck("main", total, 3, log(w.values.size), summand, tables)
    u, *d = io.hide("values", **({"U(rho)": u, "D(rho)": d} if step else {"U(rho)": u}))
    pairs = [(u, u * (g1 * m + g2)), *((x, x * (1 - m)) for x in d)]
    io.products("main", pairs, value - g3 * t * u)
    claims = [mu_rows.claim(a, h), w.rows.claim(rho, u)]
    return norms, io.merge(claims + (prove_curvature(io, w, rho, d[0]) if step else []))


def prove_curvature(io, w, rho, d):
    g_bits, i_bits, j_bits = map(log, w.values.shape)
    rho_j, rho_i, rho_g = rho[:j_bits], rho[j_bits : j_bits + i_bits], rho[j_bits + i_bits :]
    delta = eq_table(rho_i) @ w.delta % P

    def reduce(name, total, at, x, y, names):
        bits, groups = log(x.shape[1]), np.repeat(eq_table(at), x.shape[1])
        value, point, (e, x, y) = io.sumcheck(
            name, total, 3 if g_bits else 2, bits + g_bits, lambda *t: prod(t), [groups, x, y]
        )
        x, y = io.hide(name, **dict(zip(names, (x, y), strict=True)))
        io.products(name, [(x, y * e)], value)
        return x, y, point[:bits], point[bits:]

    (at_rho,) = io.hide("delta", **{"Delta(rho)": eq_table(rho_g) @ delta @ eq_table(rho_j)})
    z = io.tell("Z", (delta[:, None] @ w.factor)[:, 0])
    outer = eq_table(rho_j) @ w.factor
    z, l1, sk, sg = reduce("outer", d - LAMBDA * at_rho, rho_g, z, outer, ("Z(sigma)", "L(sigma)"))
    inner = w.factor @ eq_table(sk)
    at_pi, l2, pj, pg = reduce("inner", z, sg, delta, inner, ("Delta(pi)", "L(pi)"))
    return [
        w.delta_rows.claim(rho, at_rho),
        w.delta_rows.claim(pj + rho_i + pg, at_pi),
        w.factor_rows.claim(sk + rho_j + sg, l1),
        w.factor_rows.claim(sk + pj + pg, l2),
    ]


def prove_slack(io, slacks):
    bits = np.array([[int(s[0] % P) >> k & 1 for k in range(128)] for s in slacks], object)
    bits = pad(io.tell("bits", bits))
    rows = Rows.of(bits, (len(slacks), 128))
    io.send_points("slack", rows.points())
    omega, eta = io.draw("omega", log(bits.size)), io.draw("eta", log(len(bits)))
    value, point, (e, b) = io.sumcheck(
        "bits", vector([0, 0]), 3, len(omega), lambda e, b: e * b * (b - 1), [eq_table(omega), bits]
    )
    (b,) = io.hide("bit", bit=b)
    io.products("bits", [(b, e * (b - vector([1, 0])))], value)
    binary = [2**2**k * pow(1 + 2**2**k, -1, P) % P for k in range(7)]
    total = sum(w * s for w, s in zip(eq_table(eta), slacks, strict=False))
    return [rows.claim(point, b), rows.claim(binary + eta, total * pow(2**128 - 1, -1, P))]


def prove(kind, header, witnesses, bounds, lies):
    """A record's body, for matrices that are one part each."""
    start = Channel(lies, "start")
    start.context(kind, hashlib.sha256(header.encode()).digest())
    join = Channel(lies, "join", start.state)
    join.context("join", struct.pack("<Q", len(witnesses)))
    all_rows, messages, claims, slacks = [], [], [], []
    for index, (w, own_bounds) in enumerate(zip(witnesses, bounds, strict=True)):
        io = Channel(lies, index, start.state)
        points = io.tell("row points", w.rows.points())
        all_rows.append(io.tell("row bytes", b"".join(p.to_compressed_bytes() for p in points)))
        real = w.mask[tuple(map(slice, w.shape))].astype(bool)
        io.context("part", struct.pack("<4Q", index, *w.shape))
        io.context(
            "mask", b"" if w.delta is None else np.packbits(real, bitorder="little").tobytes()
        )
        io.context("rows", all_rows[-1])
        norms, claim = prove_part(io, w)
        messages.append(io.data)
        join.context("part state", io.state)
        slacks += [vector([b, 0]) - norm for b, norm in zip(own_bounds, norms, strict=True)]
        claims.append(claim)
    join.open(join.merge(claims + prove_slack(join, slacks)))
    return b"".join(start.tell("pieces", [*all_rows, *messages, join.data]))
