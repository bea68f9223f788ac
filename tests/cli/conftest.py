import pytest

from tests.cli.commands import ENROLL, run
from zkunlearn.unlearning import digits


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The demo's files, and a workspace that is enrolled with them."""
    folder = tmp_path_factory.mktemp("digits")
    digits.prepare(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        (folder / "enrolled.txt").write_text(run(*ENROLL, "--workspace", "space").stdout)
    return folder
