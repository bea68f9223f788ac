import os

import numpy as np
import pytest

from tests import kit

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores already
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def own_config_folder(tmp_path_factory):
    """No test touches the user's own key or cache."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("config")
        patch.setenv("XDG_CONFIG_HOME", str(folder))
        patch.setattr("platformdirs.user_config_path", lambda name: folder / name)
        patch.setenv("ZKUNLEARN_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("ZKUNLEARN_SRS", raising=False)
        yield


@pytest.fixture(autouse=True)
def own_device(monkeypatch):
    """`--device` lasts for its process, which here runs many commands."""
    monkeypatch.setenv("ZKUNLEARN_DEVICE", "")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def space(tmp_path, rng):
    """A small enrolled workspace."""
    return kit.enrolled(tmp_path / "space", [(1, 6, 10), (2, 3, 4)], rng)
