"""DistilGPT2 memorises some passages, and forgets them through the commands with default settings.

python -m benchmarks.language [--keep DIR]    (about 12 minutes on 2 cores)

The text is pieces of Python's own reference, from `pydoc_data`.
"""

import argparse
import json
import math
import random
import shutil
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch

from benchmarks.intervals import header, row
from benchmarks.measure import zkunlearn
from zkunlearn.attacks import memorisation
from zkunlearn.unlearning import load_model, load_release, read_data, save_weights
from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.data import Source

TOKENS, STEPS = 64, 30
COUNTS = {"forget": 12, "retain": 96, "holdout": 32, "calibration": 128, "test": 96}


def prepare(work: Path) -> None:
    """Write the passages, and fine-tune on all of the forget data and four retained ones a step."""
    model = load_model("distilbert/distilgpt2")
    paragraphs = {" ".join(p.split()) for text in topics.values() for p in text.split("\n\n")}
    prose = {p[:40]: p for p in sorted(paragraphs) if sum(map(str.isalpha, p)) > 0.74 * len(p)}
    stream = [k for p in prose.values() for k in model.spec.tokenizer.encode(f" {p}").ids]
    passages, sets = [stream[end - TOKENS : end] for end in range(TOKENS, len(stream), TOKENS)], {}
    random.Random(0).shuffle(passages)
    for name, count in COUNTS.items():
        sets[name], passages = torch.tensor(passages[:count]), passages[count:]
        lines = (
            json.dumps({"text": model.spec.tokenizer.decode(ids)}) for ids in sets[name].tolist()
        )
        (work / f"{name}.jsonl").write_text("\n".join(lines))
    model.module.transformer.wte.requires_grad_(False)
    optimizer = torch.optim.Adam(model.module.parameters(), 2e-4, fused=True)
    for step in range(STEPS):
        ids = torch.cat([sets["forget"], sets["retain"].roll(-4 * step, 0)[:4]])
        optimizer.zero_grad()
        model.module(ids, labels=ids).loss.backward()
        optimizer.step()
    save_weights(model.module, work / "model")


def main(work: Path) -> None:
    """Print the tables: for the default search, and for ZK-APEX's share of the weights."""
    if not (work / "model").exists():
        prepare(work)
    model, space, key = work / "model", work / "space", ("--key", work / "key")
    job = ["--model", model, *(f"--{n}={work / n}.jsonl" for n in ("forget", "retain", "holdout"))]
    zkunlearn("keygen", work / "key")
    calibration = "--calibration", work / "calibration.jsonl"
    runs = {"enroll": zkunlearn("enroll", model, *calibration, "--workspace", space, *key)}
    larger = shutil.copytree(space, work / "larger")
    runs |= {
        "request": zkunlearn("request", space, *job, "--out", work / "asked", *key),
        "unlearn": zkunlearn("unlearn", space, work / "asked"),
        "verify": zkunlearn(
            "verify", space / "evidence", "--release", space / "release", "--no-cache"
        ),
        "audit": zkunlearn("audit", space, *job, "--out", work / "audit.html"),
    }
    print(runs["request"].output, runs["audit"].output, sep="\n")
    print(
        *(f"`{name}` {run.seconds:.0f} s, {run.gigabytes:.1f} GB" for name, run in runs.items()),
        sep="; ",
    )
    table("The search's mask", work, space)
    zkunlearn("request", larger, *job, "--fraction=0.04", "--out", work / "4", *key)
    zkunlearn("unlearn", larger, work / "4", "--force")
    table("A 4% mask", work, larger)


def table(title: str, work: Path, space: Path) -> None:
    """The model before, with the release's zeros alone, and as it is released."""
    loaded = load_model(str(work / "model"))
    gone, test = (
        Source(d, "").whole()
        for d in loaded.datasets(*(read_data(work / f"{n}.jsonl") for n in ("forget", "test")))
    )
    models = {
        name: Classifier(loaded.module, gone.x) for name in ("Before", "Mask alone", "Released")
    }
    load_release(models["Released"].model, space / "release")
    for masked, released in zip(
        *(models[n].model.parameters() for n in ("Mask alone", "Released")), strict=True
    ):
        masked *= released != 0
    header(title, "Extracted", "Perplexity, forgotten", "Perplexity, other text")
    others = []
    for name, model in models.items():
        forgotten, other = (
            math.exp(model.margins(data, "").losses.mean()) for data in (gone, test)
        )
        extracted = int(memorisation.scored(model, gone, memorisation.extracted).sum())
        row(name, f"{extracted} of {len(gone)}", f"{forgotten:.2f}", f"{other:.2f}")
        others.append(other)
    print(f"Recovered: {(others[1] - others[2]) / (others[1] - others[0]):.1%} of the perplexity")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="keep the files in this folder")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().keep or Path(scratch))
