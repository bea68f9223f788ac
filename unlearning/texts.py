"""Text: passages from files, and the tokens that a model takes."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..circuits.errors import InputError
from ..circuits.files import read_capped

WINDOW = 128  # tokens in one record
PADDING = -1  # fills a language model's last window of a passage

_MAX_BYTES = 2**28


def read_text(path: Path) -> str:
    """A UTF-8 file."""
    try:
        return read_capped(path, _MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it in that encoding") from None


def passages_in(text: str) -> list[str]:
    """Its paragraphs: what stands between empty lines."""
    paragraphs = re.split(r"\n\s*\n", re.sub(r"\r\n?", "\n", text))
    return [paragraph.strip() for paragraph in paragraphs if paragraph.strip()]


def read_lines(path: Path) -> dict[str, list[Any]]:
    """A JSON Lines file's fields, by their names in lower case. A bare string is a `text`."""
    rows = []
    for number, line in enumerate(re.split(r"\r\n?|\n", read_text(path)), start=1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            raise InputError(
                f"line {number} of {path} is not JSON; give one object a line"
            ) from None
        row = {k.lower(): v for k, v in row.items()} if isinstance(row, dict) else {"text": row}
        if not isinstance(row.get("text"), str):
            raise InputError(f'line {number} of {path} has no "text"; give each passage as one')
        rows.append(row)
    shared = set.intersection(*map(set, rows)) if rows else {"text"}
    return {name: [row[name] for row in rows] for name in shared}


def windows(tokenizer: Any, passages: Sequence[str]) -> np.ndarray:
    """For a language model: each passage's tokens, cut into records."""
    rows = []
    for encoded in tokenizer.encode_batch(list(passages)):
        ids = encoded.ids  # each window starts with the last token of the one before it
        rows += [ids[start : start + WINDOW] for start in range(0, len(ids) - 1, WINDOW - 1)]
    return np.array([row + [PADDING] * (WINDOW - len(row)) for row in rows], np.int64)


def padded(tokenizer: Any, passage: str, padding: int) -> dict[str, np.ndarray]:
    """For a classifier: a passage's first tokens."""
    encoded = tokenizer.encode(passage, add_special_tokens=False)
    encoded.truncate(WINDOW - tokenizer.num_special_tokens_to_add(False))
    encoded = tokenizer.post_process(encoded)
    encoded.pad(WINDOW, pad_id=padding)
    return {"input_ids": np.array(encoded.ids), "attention_mask": np.array(encoded.attention_mask)}


def unpadded(tokens: torch.Tensor) -> torch.Tensor:
    """What a language model is given. No token attends to later ones, so padding may be any."""
    return tokens[:, : max(int((tokens != PADDING).sum(dim=1).max()), 2)].clamp(min=0)


def is_tokens(x: object) -> bool:
    """Whether a batch could be a language model's."""
    return isinstance(x, torch.Tensor) and x.ndim == 2 and x.dtype in (torch.int32, torch.int64)
