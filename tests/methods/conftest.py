import pytest

from zkunlearn.unlearning import digits


@pytest.fixture(scope="session")
def job():
    return digits.prepare(width=48)
