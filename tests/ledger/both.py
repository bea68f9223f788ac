import pytest

both_stacks = pytest.mark.parametrize("settings", ["embedded", "servers"], indirect=True)
