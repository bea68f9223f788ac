import pytest

from zkunlearn.circuits.ezkl.engine import make_srs


@pytest.fixture(scope="session")
def srs():
    return make_srs(10)


@pytest.fixture(scope="session")
def srs_file(srs, tmp_path_factory):
    path = tmp_path_factory.mktemp("srs") / "test.srs"
    path.write_bytes(srs.data)
    return path
