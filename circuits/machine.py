"""What this process may use of the machine."""

import os
from pathlib import Path

CACHE_VARIABLE = "ZKUNLEARN_CACHE"
DEVICE_VARIABLE = "ZKUNLEARN_DEVICE"


def cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cache_folder(name: str) -> Path:
    """A folder of this user's alone, for files that can be made again. What it holds is trusted."""
    import platformdirs  # most commands have no use for it

    root = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("zkunlearn"))
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    (root / name).mkdir(mode=0o700, exist_ok=True)
    return (root / name).resolve()
