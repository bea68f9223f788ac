"""What a valid chain shows, and what it does not."""

from dataclasses import dataclass

from ..circuits.relation import TOLERANCE
from .predecessors import PredecessorVerdict
from .reports import RecordsVerdict, RequestVerdict

NOT_SHOWN = (
    "that the model forgot: the edit follows the recipe, and nothing here tests its effect",
    "that what a requester states is true: its times, outcomes and figures are only signed",
    "that the curvature came from honest data",
    "that the enrolled neurons have the order and scale that the requester assumed",
    "that the enrolled graph holds no spare copy of a layer",
    "that the operator destroyed the old weights",
    "that the model being served is the released one",
)
NOT_SHOWN_WITHOUT_LOG = "that this is the only chain, or the newest state of it"
NOT_SHOWN_WITH_LOG = "that the log showed its newest state, or shows everybody one history"
SETUPS = {
    "none": "with no trusted setup",
    "ceremony": "under the public ceremony's SRS",
    "given": "under the SRS that you gave: whoever made it can FORGE these proofs",
}


@dataclass(frozen=True)
class TensorVerdict:
    """One editable tensor, and how far a certificate lets it be from the exact solution."""

    name: str
    weights: int
    distance: float  # root mean square, in the weights' own units


@dataclass(frozen=True)
class Verdict:
    """A verified chain. Only `verify` makes one, and only when every check has passed."""

    enrollment: str  # digests are SHA-256, in hex
    head: str
    certificates: int
    requests: int
    masked_weights: int
    tensors: tuple[TensorVerdict, ...]
    operator: str
    operator_pinned: bool
    requesters: tuple[str, ...]  # who may request
    requested_by: tuple[str, ...]  # who did
    request_digest: str | None  # of the given request
    request_answered_by: int | None  # the step that answered the given request; None if not given
    own_records: RecordsVerdict | None  # what that request says of the given records, if any
    answered: tuple[RequestVerdict, ...]  # each request, and what its requester states
    spent: float  # the accuracy that the requests say they cost in all, as a share
    predecessor: PredecessorVerdict | None
    release_checked: bool
    log_size: int | None  # of the public log that the chain was checked against, if any
    withdrawn: bool  # whether that log says that the model is out of use
    checked_before: int  # records whose proofs this user's cache vouched for
    backend: str
    setup: str  # the trusted setup that the proofs rest on: a key of SETUPS
    not_shown: tuple[str, ...]
    distance_steps: int = TOLERANCE  # for each certificate; the distances add up along the chain

    def __str__(self) -> str:
        title = f"VALID: {self.certificates} certificate(s), answering {self.requests} request(s)."
        if not self.certificates:
            title = "VALID enrollment. It has no certificate: nothing has been unlearned yet."
        elif not self.masked_weights:
            title += " No weight was zeroed: no request asked for an edit."
        found = [*(self._relation() if self.certificates else []), *self._context()]
        return "\n".join(
            [
                title,
                *(f"  {label + ':':<18}{text}" for label, text in found),
                *self._statements(),
                *(self.predecessor.lines() if self.predecessor else []),
                "What the certificate does not show:",
                *(f"  - {item}" for item in self.not_shown),
                "The proof system combines published parts; the whole has had no outside audit.",
            ]
        )

    def _statements(self) -> list[str]:
        if not self.answered:
            return []
        lines = ["What the requesters state (their signed word, which no proof backs):"]
        lines += [f"  - {request}" for request in self.answered]
        if self.masked_weights and any(request.report for request in self.answered):
            change = f"{-100 * self.spent + 0.0:+.2f}"
            lines.append(f"  Their stated changes in accuracy add up to {change} points.")
        return lines

    def _relation(self) -> list[tuple[str, str]]:
        editable = sum(tensor.weights for tensor in self.tensors)
        distance = max(tensor.distance for tensor in self.tensors)
        requested_by = ("Requested by", ", ".join(self.requested_by))
        if not self.masked_weights:
            unchanged = (
                f"the enrolled ones, to within {self.distance_steps} fixed-point steps (at most "
                f"{distance:.2g}) for each certificate, root mean square over each editable tensor"
            )
            return [("Weights", unchanged), requested_by]
        return [
            (
                "Model assembly",
                f"each step added an update to {len(self.tensors)} editable tensor(s); the "
                "rest of the model is fixed by its enrolled hash",
            ),
            (
                "Mask application",
                f"all {self.masked_weights:,} masked weights are zero, of {editable:,} editable",
            ),
            (
                "KKT stationarity",
                f"each update is within {self.distance_steps} fixed-point steps (at most "
                f"{distance:.2g}) of the exact Group-OBS solution, root mean square over each "
                f"tensor; that adds up to {self.certificates * self.distance_steps:,} steps",
            ),
            requested_by,
        ]

    def _context(self) -> list[tuple[str, str]]:
        signer, request, release = (
            "NOT CHECKED: anyone can sign; pin the key with --operator",
            "not checked; give one with --request",
            "not checked; give one with --release",
        )
        if self.operator_pinned:
            signer = "the operator that you pinned"
        if self.request_answered_by is not None:
            request = f"yours was answered by certificate {self.request_answered_by}"
            request += f" (request {self.request_digest[:12]})" if self.request_digest else ""
        if self.release_checked:
            release = "this ONNX file is the committed model"
        before = f"; you checked {self.checked_before} record(s) before" * bool(self.checked_before)
        withdrawn = ". The operator has WITHDRAWN this model" if self.withdrawn else ""
        return [
            ("Proof system", f"{self.backend}, {SETUPS[self.setup]}{before}"),
            ("Signed by", self.operator),
            ("Signer", signer),
            ("Request", request),
            *([("Records", str(self.own_records))] if self.own_records else []),
            ("Release", release),
            *(
                [("Log", f"its {self.log_size:,} entries hold this chain{withdrawn}")]
                if self.log_size
                else []
            ),
        ]
