"""Finds the files that a workspace has lost, and the ones that no longer fit its chain."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..circuits import release
from ..circuits.envelope import parse
from ..circuits.errors import InputError, Rejected
from ..circuits.evidence import ENROLLMENT, EvidenceFolder, certificate_name, request_name
from ..circuits.records import EZKL, Certificate, Enrollment

if TYPE_CHECKING:
    from .workspace import Workspace

_MOST_NAMED = 12  # missing files, in one message


def check_whole(space: "Workspace") -> None:
    """Raise an `InputError` that names every missing file, or else the first that does not fit.

    It checks no proof, and reads no weights.
    """
    wanted = [space.evidence / ENROLLMENT, *(space.release / name for name in release.FILES)]
    wanted += [space.key, space.factor_blinds]
    if not (space.evidence / ENROLLMENT).is_file():
        raise _lacking(space, [path for path in wanted if not path.is_file()])

    with as_damage(space, space.evidence / ENROLLMENT):
        enrollment = parse(EvidenceFolder(space.evidence).enrollment(), Enrollment)
    tensors = enrollment.header.tensors
    wanted += [space.factor_path(index) for index in range(len(tensors))]
    if enrollment.header.backend == EZKL:
        wanted.append(space.srs)
    step_files, last_certificate = _step_files(space)
    if missing := [path for path in (*wanted, *step_files) if not path.is_file()]:
        raise _lacking(space, missing)

    for index, tensor in enumerate(tensors):
        if space.factor(index).shape != tensor.factor_shape:
            raise InputError(f"{space.factor_path(index)} is damaged; restore it")
    with as_damage(space):
        release.EditableFile(space.release / release.EDITABLE, tensors)
    with as_damage(space, space.release / release.OPENING):
        opening = release.read_opening(space.release)
    if opening.record != (last_certificate or enrollment.digest):
        raise InputError(
            f"{space.release} is not the chain's last release; restore that one, or the newest "
            f"files of {space.evidence} if they were lost"
        )


@contextmanager
def as_damage(space: "Workspace", path: Path | None = None) -> Iterator[None]:
    """Report a failed check of the operator's own files as damage, and not as a lie."""
    try:
        yield
    except Rejected as error:
        where = "" if path is None else f"{path.relative_to(space.root)}: "
        advice = f"nothing was changed; restore {space.root} from a copy"
        raise InputError(f"the workspace is damaged: {where}{error.reason}; {advice}") from error


def _step_files(space: "Workspace") -> tuple[list[Path], str | None]:
    """The certificates and requests that the evidence should hold, and its last one's digest."""
    folder = EvidenceFolder(space.evidence)
    steps = len(folder.steps())
    while (space.evidence / request_name(steps + 1, 1)).exists():  # its certificate is lost
        steps += 1
    names, digest = [], None
    for step in range(1, steps + 1):
        path, requests = space.evidence / certificate_name(step), 1
        if path.is_file():
            with as_damage(space, path):
                certificate = parse(folder.certificate(step), Certificate)
            digest, requests = certificate.digest, len(certificate.header.requests)
        names += [path.name, *(request_name(step, number + 1) for number in range(requests))]
    return [space.evidence / name for name in names], digest


def _lacking(space: "Workspace", missing: list[Path]) -> InputError:
    """The error for these missing files. A folder that is gone is named in place of its files."""
    lost = dict.fromkeys(path if path.parent.is_dir() else path.parent for path in missing)
    names = [str(path.relative_to(space.root)) for path in lost]
    listed = ", ".join(names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        listed += f" and {len(names) - _MOST_NAMED:,} more files"
    advice = "restore what is missing from a copy"
    if all(path.is_relative_to(space.private) for path in missing):
        advice += f", or enroll the released model anew with --after {space.evidence}"
    return InputError(f"the workspace {space.root} is damaged: it lacks {listed}; {advice}")
