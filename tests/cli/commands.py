"""Runs commands in this process."""

from typer.testing import CliRunner

from zkunlearn.cli import app

MODEL = ("model.py:network", "--weights", "weights.safetensors")
ENROLL = ("enroll", *MODEL, "--calibration", "calibration.npz")


def run(*arguments, status=0):
    result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def refused(*arguments):
    """The one line that a command with unusable input ends with."""
    errors = [
        line for line in run(*arguments, status=2).stderr.splitlines() if line.startswith("error")
    ]
    assert len(errors) == 1
    assert errors[0].startswith("error: ")
    return errors[0]
