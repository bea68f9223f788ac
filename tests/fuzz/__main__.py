"""python -m tests.fuzz TARGET SECONDS    (needs `pip install atheris`)

What it finds goes into tests/fuzz/found, where the tests replay it.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["zkunlearn.circuits", "zkunlearn.verifier"]):
    from tests.fuzz import targets
    from zkunlearn.verifier import sumcheck  # noqa: F401

name, seconds = sys.argv[1:]
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(targets.SEEDS[targets.TARGETS[name]]):
        Path(corpus, str(number)).write_bytes(seed)
    found = Path(__file__).with_name("found") / name
    caps = f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024"
    atheris.Setup(
        [sys.argv[0], corpus, f"-artifact_prefix={found}-", *caps], partial(targets.survives, name)
    )
    atheris.Fuzz()
