"""Replaces several files at one instant, however the process is killed.

A rename changes one path, and a step changes paths in two folders. So for a moment each changing
file is a symbolic link through one pointer, `live`, which names the old or the new set of files.
One rename turns the pointer. Before and after it, the links give way to the files that they show,
which no reader can notice. A link to a file that does not exist yet reads as no file.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from ..circuits.files import sync


def switch(area: Path, staged: Path, targets: Sequence[Path]) -> None:
    """Put each file of the folder `staged` in the place of the target with its name.

    `area` is a new folder's path, on the same file system, and is gone again afterwards.
    """
    folders = sorted({target.parent for target in targets})
    try:
        (area / "old").mkdir(parents=True)
        staged.rename(area / "new")
        for target in targets:
            sync(area / "new" / target.name)
            if target.exists():
                os.link(target, area / "old" / target.name)
        _link(area, area / "live", "old")
        for folder in (area / "old", area / "new", area, area.parent):
            sync(folder)
        for target in targets:
            shown = area.resolve() / "live" / target.name
            _link(area, target, os.path.relpath(shown, target.parent.resolve()))
        for folder in folders:
            sync(folder)
        _link(area, area / "live", "new")
        sync(area)
    finally:
        settle(area, folders)


def settle(area: Path, folders: Sequence[Path]) -> None:
    """Finish a switch that was cut short, on whichever side of the turn it stood."""
    if not area.exists():
        return
    for folder in folders:
        for link in sorted(folder.iterdir()):
            shown = link.resolve()
            if link.is_symlink() and shown.is_relative_to(area.resolve()):
                if shown.exists():
                    shown.replace(link)
                else:
                    link.unlink()
        sync(folder)
    shutil.rmtree(area)


def _link(area: Path, path: Path, text: str) -> None:
    (area / "link").symlink_to(text)
    (area / "link").replace(path)
