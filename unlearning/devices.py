"""Where models run. Data and results stay on the CPU."""

import os

import torch

from ..circuits.errors import InputError
from ..circuits.machine import DEVICE_VARIABLE
from .user_code import brief


def default_device() -> torch.device:
    """The one that the user names, or else a GPU if there is one."""
    name = os.environ.get(DEVICE_VARIABLE) or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"cannot use the device {name}; try --device cpu ({brief(error)})"
        ) from None
    return probe.device
