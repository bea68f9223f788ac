"""An audit within an erasure, which is the last time that the forgotten data exists."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..circuits.errors import InputError
from ..ledger import Ledger
from ..prover.settling import answer
from ..prover.workspace import Workspace
from ..unlearning import load_release
from ..unlearning.erasing import load_job
from ..unlearning.recipes import Train
from .auditing import Audit, audit_release
from .report import write_report


@dataclass
class LastAudit:
    """For `Ledger.erase`'s `last_look`: unlearn in each model's workspace, and audit the result.

    The first report is `page`, and further models' are beside it. Nothing is cached, since all that
    comes from the records must go with them.
    """

    ledger: Ledger
    page: Path
    train: Train | None = None
    reports: dict[Path, Audit] = field(default_factory=dict)

    def __call__(self, enrollment: str, request: str, records: Iterator[bytes]) -> None:
        """Answer one model's request, and write its report."""
        recipe = self.ledger.recipe(enrollment)
        if recipe is None or recipe.workspace is None:
            return
        if recipe.holdout is None:
            raise InputError("an audit needs holdout data; register the model with --holdout")
        workspace = Path(recipe.workspace)
        # The audit's control is the model before the step. After it, only the copy is left.
        answered = request in Workspace(workspace).history().answered
        model, data = load_job(recipe, records, registered_copy=answered)
        if not answered:
            load_release(model.module, workspace / "release")
        answer(self.ledger, workspace, [request])
        found = audit_release(
            workspace, model.module, *data, train=self.train, class_names=model.spec.classes
        )
        page = (
            self.page.with_stem(f"{self.page.stem}-{enrollment[:8]}") if self.reports else self.page
        )
        write_report(found, page, title=f"model {enrollment[:8]}")
        self.reports[page] = found
