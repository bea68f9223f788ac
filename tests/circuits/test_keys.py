import stat

import pytest

from zkunlearn.circuits import keys
from zkunlearn.circuits.errors import InputError


def test_a_new_key_is_private_and_matches_its_public_file(tmp_path):
    public = keys.keygen(tmp_path / "key")
    assert stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600
    assert keys.public_hex(keys.private_key(tmp_path / "key").public_key()) == public
    assert keys.public_hex(tmp_path / "key.pub") == keys.public_hex(public.upper()) == public
    assert keys.keygen(tmp_path / "other") != public


def test_a_key_is_never_overwritten(tmp_path):
    public = keys.keygen(tmp_path / "key")
    with pytest.raises(InputError, match="exists already"):
        keys.keygen(tmp_path / "key")
    assert keys.public_hex(keys.private_key(tmp_path / "key").public_key()) == public


def test_the_default_key_is_made_once():
    assert keys.private_key(None).public_key() == keys.private_key(None).public_key()


def test_the_wrong_half_of_a_key_gets_a_clear_error(tmp_path):
    keys.keygen(tmp_path / "key")
    with pytest.raises(InputError, match="private key"):
        keys.private_key(tmp_path / "key.pub")
    with pytest.raises(InputError, match="public key"):
        keys.public_hex(tmp_path / "key")
