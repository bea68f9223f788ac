"""What users run: the examples, and the demo from an installed copy outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ("attacks", "circuits", "cli", "ledger", "prover", "unlearning", "verifier")


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_examples(tmp_path):
    operated = output(sys.executable, ROOT / "examples/operator_flow.py", tmp_path / "out")
    assert "Accuracy on the forgotten digit" in operated
    verified = output(sys.executable, ROOT / "examples/verifier_flow.py", tmp_path / "out")
    assert verified.startswith("VALID: 1 certificate")


def test_the_market_example(tmp_path):
    shown = output(sys.executable, ROOT / "examples/market.py", tmp_path / "out")
    assert "yours among them" in shown
    assert "edited to the target (measured on the release)" in shown


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_has_every_file_and_runs_the_demo(tmp_path, source):
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, checkout)
    files = {p.relative_to(checkout) for p in checkout.glob("*/**/*") if p.is_file()}
    pip = (sys.executable, "-m", "pip")
    if source == "wheel":
        output(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, checkout)
        (target,) = tmp_path.glob("*.whl")
    else:
        git = ("git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com")
        for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            output(*git, *command)
        target = f"git+file://{checkout}"
    output(*pip, "install", "--no-deps", "--no-build-isolation", "--target", site, target)
    shutil.rmtree(checkout)
    assert all((site / "zkunlearn" / file).is_file() for file in files)

    # Without `site`, Python reads no .pth file, so the checkout's editable install is out of reach.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    command = (sys.executable, "-S", site / "bin/zkunlearn", "demo", "--out", "demo")
    shown = output(*command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
    assert "VALID: 1 certificate" in shown
    assert "REJECTED" in shown
    assert all(delete in shown for delete in ("Storage:", "Ledger:", "No model is owed"))
    assert (tmp_path / "demo/workspace/release/model.onnx").exists()
