"""What a ledger does, whether it is embedded or reached over HTTP."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

from ..circuits import keys
from ..circuits.envelope import parse
from ..circuits.errors import InputError
from ..circuits.evidence import EvidenceFolder
from ..circuits.files import StrPath, new_folder
from ..circuits.receipts import Opening, Receipt
from ..circuits.records import Certificate, Enrollment
from .chains import write_evidence
from .errors import Conflict, Gone
from .messages import (
    DEADLINE,
    MAX_PAGE,
    Dataset,
    Debt,
    Erasure,
    ErasureOrder,
    ModelStatus,
    NewRecord,
    Page,
    Recipe,
    Registration,
    Selection,
    Step,
    Withdrawal,
    withdrawal_bytes,
)
from .stores.blobs import CHUNK_BYTES

Content = bytes | BinaryIO | Iterable[bytes]


class LedgerApi(ABC):
    """The calls that `Ledger` and `Client` share. Each abstract one is a route of the HTTP API."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None:
        """Release the connections."""

    @abstractmethod
    def put(self, subject: str, data: Content, *, idempotency_key: str | None = None) -> Opening:
        """Store one record of any size. A repeat under the same key stores nothing new."""

    @abstractmethod
    def put_batch(
        self, batch: Sequence[NewRecord], *, idempotency_key: str | None = None
    ) -> list[Opening]:
        """Store all of these records or none. The openings are in order, and have no proofs."""

    @abstractmethod
    def read(self, record: str, dataset: str | None = None) -> Iterator[bytes]:
        """A record's bytes, in pieces. They are whole only if no error ends them."""

    @abstractmethod
    def opening(self, record: str) -> Opening:
        """A record's opening, with its proof."""

    @abstractmethod
    def erase(self, order: ErasureOrder) -> Erasure:
        """Run an erasure until its records are shredded."""

    @abstractmethod
    def receipt(self, erasure: str) -> Receipt:
        """An erasure's current receipt."""

    @abstractmethod
    def create_dataset(self, selection: Selection) -> Dataset:
        """Fix a set of records for training."""

    @abstractmethod
    def page(self, dataset: str, after: int = -1, limit: int = MAX_PAGE) -> Page:
        """Some of a data set's records."""

    @abstractmethod
    def register_enrollment(self, registration: Registration) -> ModelStatus:
        """Verify and log an enrollment, and record its lineage."""

    @abstractmethod
    def submit_step(self, step: Step) -> ModelStatus:
        """Verify and log a model's next certificate."""

    @abstractmethod
    def submit_withdrawal(self, enrollment: str, withdrawal: Withdrawal) -> ModelStatus:
        """Log that a model is out of use."""

    @abstractmethod
    def model(self, enrollment: str) -> ModelStatus:
        """A registered model."""

    @abstractmethod
    def debts(self, enrollment: str | None, after: int = -1, limit: int = MAX_PAGE) -> list[Debt]:
        """Some of what one model, or any, is still owed for."""

    @abstractmethod
    def evidence(self, digest: str) -> bytes:
        """A logged enrollment, request or certificate."""

    @abstractmethod
    def log_file(self, path: str) -> bytes:
        """The public log's `checkpoint`, a `tile/...`, or an entry's `proof/<index>`."""

    def get(self, record: str) -> bytes:
        """A record's bytes."""
        return b"".join(self.read(record))

    def shred(
        self, *, subject: str | None = None, record: str | None = None, deadline: float = DEADLINE
    ) -> Receipt:
        """Erase a subject's records, or one record. Requests get `deadline` seconds to be made."""
        return self.receipt(self.erase(ErasureOrder(subject, record, deadline)).id)

    def records(self, dataset: str) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Each id in a data set, and the record's bytes. Erased records are left out."""
        after = -1
        while after is not None:
            page = self.page(dataset, after)
            for item in page.items:
                with contextlib.suppress(Gone):
                    small = item.data is not None
                    yield (
                        item.id,
                        iter([item.data or b""]) if small else self.read(item.id, dataset),
                    )
            after = page.next

    def export(self, out: StrPath, selection: Selection | None = None) -> Dataset:
        """Make a data set, and write its records to a new folder, each named by its id."""
        with new_folder(Path(out)) as folder:
            dataset = self.create_dataset(selection or Selection())
            for record, pieces in self.records(dataset.id):
                try:
                    with (folder / record).open("xb") as file:
                        file.writelines(pieces)
                except Gone:
                    (folder / record).unlink()
        return dataset

    def register(
        self, evidence: StrPath, datasets: Sequence[str], recipe: Recipe | None = None
    ) -> ModelStatus:
        """Register the model in an evidence folder, with the certificates that it has so far."""
        enrollment = EvidenceFolder(Path(evidence)).enrollment()
        self.register_enrollment(Registration(enrollment, list(datasets), recipe))
        return self.submit(evidence)

    def submit(self, evidence: StrPath) -> ModelStatus:
        """Submit the folder's certificates that the ledger does not have yet."""
        folder = EvidenceFolder(Path(evidence))
        model = self.model(enrollment_digest(evidence))
        if shared := min(len(model.chain), len(folder.steps())):
            own = parse(folder.certificate(shared), Certificate).digest
            if own != model.chain[shared - 1]:
                raise Conflict("this evidence forks from the logged chain: a model has one chain")
        for step in folder.steps()[shared:]:
            model = self.submit_step(Step(folder.certificate(step), list(folder.requests(step))))
        return model

    def withdraw(
        self,
        enrollment: str,
        successor: str | None,
        key: keys.PrivateKey = None,
        *,
        method: str | None = None,
    ) -> ModelStatus:
        """Sign, as the operator, that a model is out of use, and name its successor.

        That was retrained or, with `method`, unlearned by a method that has no certificate.
        """
        signature = keys.private_key(key).sign(withdrawal_bytes(enrollment, successor, method))
        return self.submit_withdrawal(enrollment, Withdrawal(successor, signature, method))

    def owed(self, enrollment: str | None = None) -> list[Debt]:
        """All that one model, or any, is still owed for."""
        found = self.debts(enrollment)
        while found and (more := self.debts(enrollment, found[-1].number)):
            found += more
        return found

    def fetch_evidence(self, enrollment: str, out: StrPath) -> None:
        """Write a model's logged chain to a new folder, for `verify`."""
        with new_folder(Path(out)) as folder:
            write_evidence(self.model(enrollment), self.evidence, folder)


def enrollment_digest(evidence: StrPath) -> str:
    """The name by which a ledger knows the model in an evidence folder."""
    return parse(EvidenceFolder(Path(evidence)).enrollment(), Enrollment).digest


def chunks_of(data: Content) -> Iterable[bytes]:
    """Bytes, a binary file or pieces, as pieces."""
    if isinstance(data, str):
        raise InputError("a record is bytes; encode the text first")
    if isinstance(data, bytes | bytearray | memoryview):
        return (bytes(data[at : at + CHUNK_BYTES]) for at in range(0, len(data), CHUNK_BYTES))
    read = getattr(data, "read", None)
    return data if read is None else iter(partial(read, CHUNK_BYTES), b"")
