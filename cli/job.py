"""The options that say what is forgotten from which model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from ..circuits.errors import InputError
from .options import DATA_HELP, Loading, pairs

if TYPE_CHECKING:
    from ..unlearning import Model
    from ..unlearning.data import Labelled
    from ..unlearning.raw_data import DataFile


class Loaded(NamedTuple):
    """A model, and its data."""

    model: "Model"
    forget: "Labelled"
    retain: "Labelled"
    holdout: "Labelled | None"
    forget_file: "DataFile"  # the forget data as its owner has it

    def need_holdout(self) -> "Labelled":
        """For attacks."""
        if self.holdout is None:
            raise InputError("give --holdout: records that the model never saw")
        return self.holdout


@dataclass(frozen=True)
class Job(Loading):
    """The forget and retain data come as two sets, or as one and a choice."""

    forget: Annotated[Path | None, Option(metavar="DATA", help=f"What to forget: {DATA_HELP}.")] = (
        None
    )
    retain: Annotated[Path | None, Option(metavar="DATA", help="The data that stays.")] = None
    holdout: Annotated[
        Path | None, Option(metavar="DATA", help="Records that the model never saw.")
    ] = None
    data: Annotated[
        Path | None,
        Option(
            "--data",
            metavar="DATA",
            help="Both in one. What any of the next three choose is forgotten.",
        ),
    ] = None
    forget_class: Annotated[list[str] | None, Option(metavar="NAME", help="A class of --data.")] = (
        None
    )
    forget_rows: Annotated[
        str | None, Option(metavar="LIST", help="Rows of --data, from 0: 3,10-19 or @FILE.")
    ] = None
    forget_where: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=VALUE", help="Such as a subject or an id. @FILE has a value a line."
        ),
    ] = None

    def loaded(self, reference: str | Path) -> Loaded:
        """Read the data, and load the model."""
        choosing = bool(self.forget_class or self.forget_rows or self.forget_where)
        both = (self.forget, self.retain)
        if any(both) if self.data else choosing or not all(both):
            raise InputError(
                "give --forget and --retain, or else --data and what to forget from it"
            )
        if self.data and not choosing:
            raise InputError("give --forget-class, --forget-rows or --forget-where with --data")
        where = pairs(self.forget_where, "--forget-where")
        paths = (self.data, *both, self.holdout)
        files = [self.read(path, *(column for column, _ in where)) for path in paths if path]
        model = self.load(reference)
        if self.data:
            files[:1] = self._divided(files[0], where, model)
        forget, retain, *unseen = model.datasets(*files)
        return Loaded(model, forget, retain, unseen[0] if unseen else None, files[0])

    def _divided(
        self, data: "DataFile", where: list[tuple[str, str]], model: "Model"
    ) -> "tuple[DataFile, DataFile]":
        from ..unlearning.selecting import listed, row_numbers, split

        return split(
            data,
            classes=self.forget_class or (),
            rows=row_numbers(self.forget_rows or "", len(data.records)),
            where=[(column, value) for column, text in where for value in listed(text)],
            spec=model.spec,
        )
