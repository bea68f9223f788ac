"""What `train` keeps for a later deletion: settings, checkpoints, and no records."""

import fcntl
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError

from ...circuits.errors import InputError
from ...circuits.files import read_capped, replace_file
from ..data import Samples
from ..models import load_exactly
from ..several import named

SETTINGS = "state.json"

_State = TypeVar("_State", bound=msgspec.Struct)


@contextmanager
def opened(folder: Path | None, kind: type[_State]) -> Iterator[tuple[Path, _State]]:
    """Hold a state's folder alone, with its settings."""
    method = kind.__struct_config__.tag
    if folder is None or not (folder / SETTINGS).is_file():
        raise InputError(f"give --state, the folder that `zkunlearn train --method {method}` made")
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        for draft in folder.glob(".draft-*"):  # a killed run's, which may have seen any record
            draft.unlink()
        try:
            state = msgspec.json.decode(read_capped(folder / SETTINGS, 2**16), type=kind)
        except msgspec.MsgspecError as error:
            raise InputError(f"{folder} holds no state of {method} ({error})") from None
        yield folder, state
    finally:
        os.close(descriptor)


def save(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    """The file appears whole."""
    own = {name: values.detach().cpu().contiguous().clone() for name, values in tensors.items()}
    replace_file(path, safetensors.torch.save(own))


def load(path: Path) -> dict[str, torch.Tensor]:
    """The inverse."""
    try:
        return safetensors.torch.load_file(path)
    except SafetensorError:
        raise InputError(f"{path} is damaged; restore it, or train again") from None


def load_into(model: torch.nn.Module, tensors: Mapping[str, torch.Tensor]) -> None:
    """A checkpoint, into the architecture that it came from."""
    if not load_exactly(model, tensors):
        raise InputError("the state is another architecture's; give the model that was trained")


def record_hashes(data: Samples, seed: int = 0) -> list[bytes]:
    """Each depends on its own record alone, and not on its place."""
    inputs = [values.contiguous().numpy() for values in named(data.x).values()]
    return [
        hashlib.sha256(b"%d %d " % (seed, y) + b"".join(x.tobytes() for x in own)).digest()
        for y, *own in zip(data.y.tolist(), *inputs, strict=True)
    ]


def check_apart(forget: Samples, retain: Samples, seed: int = 0) -> tuple[list[bytes], list[bytes]]:
    """Both sets' hashes. An exact or certified result would be neither, if a record stayed."""
    leaving, staying = record_hashes(forget, seed), record_hashes(retain, seed)
    if shared := len(set(leaving).intersection(staying)):
        raise InputError(f"{shared:,} forget record(s) are in the retain data too; take them out")
    return leaving, staying


def not_the_training_data() -> InputError:
    """For data that does not match a state."""
    return InputError(
        "the forget and retain data together are not what the state was trained on; give all "
        "records that are still in it, with the same preprocessing"
    )
