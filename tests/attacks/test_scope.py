import pytest

from zkunlearn.attacks import scope
from zkunlearn.unlearning import digits


@pytest.fixture(scope="module")
def job():
    return digits.prepare()


@pytest.mark.parametrize(
    ("run", "caught_by"),
    [
        (scope.dishonest_curvature, ["check-release"]),
        (scope.moved_neurons, ["check-release", "refused by `request`"]),
        (scope.idle_mask, ["check-release"]),
        (scope.kept_weights, ["verify --release"]),
        (scope.leaked_curvature, []),
    ],
)
def test_the_certificate_verifies_while_the_harm_stands(job, tmp_path, run, caught_by):
    shown = run(scope._Stage(tmp_path, job))
    assert (shown.verdict.certificates, shown.verdict.release_checked) == (1, True)
    assert shown.harm > 0.8
    assert bool(shown.caught) == bool(caught_by)
    assert all(words in shown.caught for words in caught_by)
