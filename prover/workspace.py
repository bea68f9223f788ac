"""The operator's folder: `evidence` for verifiers, `release` for users, and `private`."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..circuits.errors import InputError
from ..circuits.evidence import ENROLLMENT, EvidenceFolder
from ..circuits.files import sync
from ..circuits.progress import log
from ..verifier.history import History
from .damage import as_damage, check_whole
from .switch import settle, switch

_FOLDERS = ("private", "release", "evidence")
_DRAFT = ".enrolling"
_OTHERS = stat.S_IRWXG | stat.S_IRWXO  # the permissions of all but the owner


@dataclass(frozen=True)
class Workspace:
    """The paths of a workspace. The release is its only copy of the weights."""

    root: Path

    @property
    def evidence(self) -> Path:
        """All that a verifier needs."""
        return self.root / "evidence"

    @property
    def release(self) -> Path:
        """The current model and its opening."""
        return self.root / "release"

    @property
    def private(self) -> Path:
        """The curvature, its blinds and the key that signs certificates."""
        return self.root / "private"

    @property
    def key(self) -> Path:
        """The key that signs certificates."""
        return self.private / "prover.key"

    @property
    def factor_blinds(self) -> Path:
        """The blinds of the curvature's commitments."""
        return self.private / "curvature.blinds"

    @property
    def srs(self) -> Path:
        """For the ezkl backend, a copy of the SRS."""
        return self.private / "kzg.srs"

    @property
    def sensitivity(self) -> Path:
        """The statistics that the guard of `unlearn` reads. Not every workspace has them."""
        return self.private / "sensitivity.npz"

    def history(self) -> History:
        """The chain so far."""
        with as_damage(self):
            return History.read(EvidenceFolder(self.evidence))

    def factor_path(self, tensor: int) -> Path:
        """The file of one tensor's L."""
        return self.private / f"curvature-{tensor}.npy"

    def factor(self, tensor: int) -> np.ndarray:
        """One tensor's L, mapped from its file."""
        try:
            return np.asarray(np.load(self.factor_path(tensor), mmap_mode="r"))
        except (ValueError, EOFError):
            raise InputError(f"{self.factor_path(tensor)} is damaged; restore it") from None

    @contextmanager
    def creating(self) -> Iterator["Workspace"]:
        """Yield an empty draft, which becomes this workspace if the block ends well."""
        self.root.mkdir(parents=True, exist_ok=True)
        draft = Workspace(self.root / _DRAFT)
        with self._locked():
            self._discard(draft)
            if taken := [name for name in _FOLDERS if os.path.lexists(self.root / name)]:
                raise InputError(f"{self.root / taken[-1]} exists already; choose a new workspace")
            try:
                draft.root.mkdir(mode=0o700)
                for name in _FOLDERS:
                    (draft.root / name).mkdir(mode=0o700 if name == "private" else 0o777)
                yield draft
                draft._mend_modes()
                for path in draft.root.rglob("*"):
                    sync(path)
                for name in _FOLDERS:  # the evidence comes last: without it there is no workspace
                    (draft.root / name).rename(self.root / name)
                sync(self.root)
            finally:
                self._discard(draft)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the workspace as `held` does, with an empty `staging` folder."""
        with self.held(), self.staged():
            yield

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold the workspace alone, once it is known to be whole.

        What a killed run left is cleared away, and loose modes in `private` are mended. Raises
        `InputError`, naming what is missing, if the workspace is damaged.
        """
        begun = any((self.root / name).is_dir() for name in _FOLDERS)
        unfinished = (self.root / _DRAFT).exists() and not self.evidence.exists()
        if unfinished or not begun:
            raise InputError(f"{self.root} is not a workspace; `zkunlearn enroll` makes one")
        with self._locked():
            if self.evidence.is_dir():
                settle(self._switch_area, [self.evidence, self.release])
            if self._mend_modes():
                log.info("Closed %s and its files to other users", self.private)
            check_whole(self)
            yield

    @contextmanager
    def staged(self) -> Iterator[None]:
        """Have an empty `staging` folder, which is removed afterwards."""
        shutil.rmtree(self.staging, ignore_errors=True)
        self.staging.mkdir()
        try:
            yield
        finally:
            shutil.rmtree(self.staging, ignore_errors=True)

    @property
    def staging(self) -> Path:
        """Where new files and scratch files are written."""
        return self.private / "staging"

    def publish(self, targets: list[Path]) -> None:
        """Move the staged files to these paths, all at once."""
        switch(self._switch_area, self.staging, targets)

    @property
    def _switch_area(self) -> Path:
        return self.release / ".switch"  # runtimes refuse data that links out of a model's folder

    def _mend_modes(self) -> bool:
        """Leave `private` and its files to their owner alone. Returns whether any was open."""
        if not self.private.is_dir():
            return False
        files = [p for p in self.private.iterdir() if p.is_file() and not p.is_symlink()]
        mended = False
        for path in (self.private, *files):
            mode = stat.S_IMODE(path.stat().st_mode)
            if mode & _OTHERS:
                try:
                    path.chmod(mode & ~_OTHERS)
                    mended = True
                except OSError as error:  # another user owns it, or the file system is read-only
                    log.warning("%s is open to other users (%s)", path, error.strerror)
        return mended

    def _discard(self, draft: "Workspace") -> None:
        """Remove a draft, and any folder of it that was moved out before its evidence was."""
        if (draft.evidence / ENROLLMENT).exists():
            for name in _FOLDERS:
                if not (draft.root / name).exists() and (self.root / name).exists():
                    (self.root / name).rename(draft.root / name)
            (draft.evidence / ENROLLMENT).unlink()
        shutil.rmtree(draft.root, ignore_errors=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("Waiting for another run in %s to finish", self.root)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
