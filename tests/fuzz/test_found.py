"""The fuzzer's targets accept what is valid, and refuse what it has found with a clear error."""

from pathlib import Path

import pytest

from tests.fuzz import targets


@pytest.mark.parametrize("name", targets.TARGETS)
def test_each_target_takes_one_of_its_seeds(name):
    assert any([targets.survives(name, seed) for seed in targets.SEEDS[targets.TARGETS[name]]])  # noqa: C419


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("found/*-*")), ids=lambda p: p.name
)
def test_what_was_found(path):
    assert not targets.survives(path.name.partition("-")[0], path.read_bytes())
