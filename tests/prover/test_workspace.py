"""A workspace holds the old state or the new one, whole, whatever happens."""

import contextlib
import errno
import itertools
import os
import re
import shutil
import stat
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from tests import kit
from zkunlearn.circuits import release
from zkunlearn.circuits.errors import InputError
from zkunlearn.circuits.keys import public_hex
from zkunlearn.prover import status, unlearn
from zkunlearn.prover.workspace import Workspace
from zkunlearn.verifier import verify

CHANGES = ("rename", "replace", "link", "symlink", "unlink", "mkdir", "rmdir", "fsync")


def before_each_change(patch, action):
    for name in CHANGES:
        original = getattr(os, name)

        def changed(*args, original=original, **kwargs):
            action()
            return original(*args, **kwargs)

        patch.setattr(os, name, changed)


def states_during(root, action):
    """Copies of the folder as a kill before each change of the file system would leave it."""
    copies = []

    def keep():
        copies.append(root.with_name(f"killed-{len(copies)}"))
        subprocess.run(["cp", "-a", root, copies[-1]], check=root.exists(), capture_output=True)

    with pytest.MonkeyPatch.context() as patch:
        before_each_change(patch, keep)
        action()
    return [Workspace(copy) for copy in copies]


def listing(space):
    return sorted(str(path.relative_to(space.root)) for path in space.root.rglob("*"))


def test_unlearn_killed_at_any_moment(space, rng):
    asked = kit.request(space, kit.random_masks(space, rng))
    states, counts = states_during(space.root, lambda: unlearn(space.root, asked)), []
    for killed in states:
        counts.append(verify(killed.evidence, release=killed.release).certificates)
        assert onnxruntime.InferenceSession(killed.release / release.GRAPH).get_outputs()
        if counts[-1]:
            with pytest.raises(InputError, match="answered already"):
                unlearn(killed.root, asked)
        else:
            unlearn(killed.root, asked)
        assert verify(killed.evidence, request=asked, release=killed.release).certificates == 1
        assert listing(killed) == listing(space)
        assert not any(path.is_symlink() for path in killed.root.rglob("*"))
    assert counts == sorted(counts)
    assert set(counts) == {0, 1}


def test_enroll_killed_at_any_moment(tmp_path, rng):
    root = tmp_path / "space"
    states = states_during(root, lambda: kit.enrolled(root, [(1, 2, 2)], rng))
    assert {killed.evidence.exists() for killed in states} == {False, True}
    for killed in states:
        if not killed.evidence.exists():
            kit.enrolled(killed.root, [(1, 2, 2)], rng)
        assert verify(killed.evidence, release=killed.release).certificates == 0


def test_a_failure_of_any_write_leaves_a_whole_state(space, rng, tmp_path):
    asked = kit.request(space, kit.random_masks(space, rng))
    for failing in itertools.count():
        copy, calls = (
            Workspace(shutil.copytree(space.root, tmp_path / f"{failing}")),
            itertools.count(),
        )

        def fail(calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(OSError):
            before_each_change(patch, fail)
            unlearn(copy.root, asked)
        assert verify(copy.evidence, release=copy.release).certificates in (0, 1)
        if next(calls) <= failing:
            break
    assert failing > 20


@pytest.mark.parametrize(("names", "statuses"), [("aa", [0, 2]), ("ab", [0, 0])])
def test_two_runs_at_once(space, rng, names, statuses):
    asked = {name: kit.request(space, kit.random_masks(space, rng), name) for name in set(names)}
    command = [sys.executable, "-m", "zkunlearn.cli", "unlearn", space.root]
    runs = [subprocess.Popen([*command, asked[name]]) for name in names]
    assert sorted(run.wait() for run in runs) == statuses
    assert verify(space.evidence, release=space.release).certificates == len(asked)


def test_no_earlier_weights_or_openings_stay(space, rng):
    weights = (space.release / release.EDITABLE).read_bytes()
    opening = (space.release / release.OPENING).read_bytes()
    blinds = release.read_opening(space.release).blinds
    masks = kit.random_masks(space, rng)
    masks[0][0, 0, 0] = True
    steps = kit.steps(space)[0][0, 0]
    unlearn(space.root, kit.request(space, masks))
    everything = b"".join(kit.snapshot(space.root).values())
    for secret in (weights[:8], steps.tobytes(), blinds[:32], opening[-40:]):
        assert secret not in everything


def test_the_private_folder_is_private_and_has_no_copy_of_the_operators_key(space):
    assert stat.S_IMODE(space.private.stat().st_mode) == 0o700
    header = kit.history(space).enrollment.header
    assert header.operator == public_hex(kit.OPERATOR.public_key()) != header.prover


def private_modes(space):
    paths = [space.private, *space.private.iterdir()]
    return {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}


def test_private_files_start_closed_and_loose_modes_are_mended(space, tmp_path):
    assert private_modes(space) == {(True, 0o700), (False, 0o600)}
    for path in (space.private, *space.private.iterdir()):
        path.chmod(0o777 if path.is_dir() else 0o666)
    elsewhere = tmp_path / "notes"
    elsewhere.touch()
    elsewhere.chmod(0o644)
    (space.private / "link").symlink_to(elsewhere)
    status(space.root)
    (space.private / "link").unlink()
    assert private_modes(space) == {(True, 0o700), (False, 0o600)}
    assert stat.S_IMODE(elsewhere.stat().st_mode) == 0o644


def test_each_missing_file_and_folder_is_named(space, rng, tmp_path):
    first = [kit.request(space, kit.random_masks(space, rng), name) for name in "ab"]
    unlearn(space.root, *first)
    unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
    asked, names = kit.request(space, kit.random_masks(space, rng)), listing(space)
    assert len(names) == 3 + 6 + 4 + 4  # the folders, and the files of each
    for name in names:
        (space.root / name).rename(tmp_path / "aside")
        before = kit.snapshot(space.root)
        for use in (lambda: status(space.root), lambda: unlearn(space.root, asked)):
            with pytest.raises(InputError, match=f"it lacks {re.escape(name)};"):
                use()
        assert kit.snapshot(space.root) == before
        (tmp_path / "aside").rename(space.root / name)
    assert unlearn(space.root, asked).step == 3


def test_all_missing_files_are_named_at_once(space):
    space.key.unlink()
    (space.release / release.FIXED).unlink()
    both = r"lacks release/model\.data, private/prover\.key;"
    with pytest.raises(InputError, match=both), space.opened():
        pass


def test_evidence_that_lost_its_last_step_is_noticed(space, rng):
    unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
    for path in space.evidence.glob("000001-*"):
        path.unlink()
    with pytest.raises(InputError, match="not the chain's last release"):
        status(space.root)


def test_a_workspace_is_never_enrolled_over(space, rng):
    before = kit.snapshot(space.root)
    with pytest.raises(InputError, match="exists already"):
        kit.enrolled(space.root, [(1, 2, 2)], rng)
    assert kit.snapshot(space.root) == before


def test_only_the_named_requesters_may_ask(tmp_path, rng):
    named = [public_hex(kit.STRANGER.public_key())]
    space = kit.enrolled(tmp_path / "s", [(1, 3, 3)], rng, requesters=named)
    masks = kit.random_masks(space, rng)
    with pytest.raises(InputError, match="may not make requests"):
        unlearn(space.root, kit.request(space, masks))
    assert unlearn(space.root, kit.request(space, masks, key=kit.STRANGER)).step == 1


def test_bad_requests_change_nothing(space, rng, tmp_path):
    other = kit.enrolled(tmp_path / "other", [(1, 6, 10), (2, 3, 4)], rng)
    masks, before = kit.random_masks(space, rng), kit.snapshot(space.root)
    (tmp_path / "text").write_text("not a request" * 20)
    for path, words in [
        (kit.request(other, masks, "foreign"), "another enrolled model"),
        (kit.request(space, [mask & False for mask in masks], "empty"), "mask is empty"),
        (tmp_path / "text", "not a zkunlearn request"),
        (tmp_path / "absent", "does not exist"),
    ]:
        with pytest.raises(InputError, match=words):
            unlearn(space.root, path)
    assert kit.snapshot(space.root) == before


def swap_two_weights(path):
    weights = np.fromfile(path, "<f4")
    weights[[0, 1]] = weights[[1, 0]]
    weights.tofile(path)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("release/editable.data", swap_two_weights),
        ("release/editable.data", lambda path: path.write_bytes(b"")),
        ("release/opening.json", lambda path: path.write_bytes(b"{")),
        ("private/curvature-0.npy", lambda path: np.save(path, np.load(path) // 2)),
        ("private/curvature-0.npy", lambda path: np.save(path, np.load(path)[:, :2])),
        ("private/curvature-0.npy", lambda path: path.write_bytes(b"")),
        ("evidence/enrollment.zku", lambda path: path.write_bytes(b"")),
        ("private/curvature.blinds", lambda path: path.write_bytes(b"")),
    ],
)
def test_a_damaged_workspace_never_gets_a_bad_certificate(space, rng, name, damage):
    asked = kit.request(space, kit.random_masks(space, rng))
    damage(space.root / name)
    before = kit.snapshot(space.root)
    with pytest.raises(InputError, match="damaged"):
        unlearn(space.root, asked)
    assert kit.snapshot(space.root) == before
