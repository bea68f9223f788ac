# pyright: reportAttributeAccessIssue=false, reportCallIssue=false
"""The only code that imports ezkl. It runs as a script in a scratch folder, on the files there.

Its arguments are a job's name and a JSON object. It leaves the result in `result.json`.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import ezkl

_RESERVED_ROWS = 6  # `kzg_commit` starts a new column this far before the end of one


def make_srs(logrows: int) -> None:
    """Writes `srs`."""
    ezkl.gen_srs("srs", logrows)


def derive(logrows: int, for_proving: bool) -> None:
    """From `graph.onnx` to the files of the folder `keys`. The same inputs give the same keys."""
    options = ezkl.PyRunArgs()
    options.logrows, options.num_inner_cols = logrows, 3
    options.input_scale = options.param_scale = 0
    options.input_visibility, options.param_visibility = "polycommit", "fixed"
    options.output_visibility = "public"
    options.ignore_range_check_inputs_outputs = True  # they are look-ups, and miss commitments
    options.disable_freivalds = True  # its products are not tied to the rest of the circuit
    ezkl.gen_settings("graph.onnx", "keys/settings.json", py_run_args=options)
    settings = json.loads(Path("keys/settings.json").read_text())
    if settings["required_lookups"] or settings["required_range_checks"]:
        raise ValueError("the circuit has look-ups, which would leak")
    # The count has each input twice, for assignments that committed inputs never make.
    settings["total_assignments"] -= 2 * sum(settings["module_sizes"]["polycommit"])
    settings["total_assignments"] += 2**logrows // 16  # products start on new rows and columns
    Path("keys/settings.json").write_text(json.dumps(settings))
    ezkl.compile_circuit("graph.onnx", "keys/circuit", "keys/settings.json")
    ezkl.setup("keys/circuit", "keys/vk", "keys/pk" if for_proving else os.devnull, "srs")


def commit(keys: str, logrows: int) -> list[str]:
    """Each column of `columns.json`, as the point that a proof about it begins with."""
    columns, length = json.loads(Path("columns.json").read_text()), 2**logrows - _RESERVED_ROWS
    message = [v for column in columns for v in column + ["00" * 32] * (length - len(column))]
    points = ezkl.kzg_commit(message[:-1], f"{keys}/vk", f"{keys}/settings.json", "srs")
    assert len(points) == len(columns)
    return [bytes.fromhex(point.y + point.x)[::-1].hex() for point in points]


def prove(keys: str) -> str:
    """A proof about `columns.json`, whatever the graph's outputs are."""
    columns = json.loads(Path("columns.json").read_text())
    Path("input.json").write_text(json.dumps({"input_data": columns}))
    ezkl.gen_witness("input.json", f"{keys}/circuit", "witness.json")
    ezkl.prove("witness.json", f"{keys}/circuit", f"{keys}/pk", "proof.json", "srs")
    return bytes(json.loads(Path("proof.json").read_text())["proof"]).hex()


def verify(keys: str) -> bool:
    """Whether each of `proofs.json` shows that all of the graph's outputs are zero."""
    settings = f"{keys}/settings.json"
    ((outputs,),) = json.loads(Path(settings).read_text())["model_instance_shapes"]
    for proof in json.loads(Path("proofs.json").read_text()):
        claim = {"instances": [["00" * 32] * outputs], "proof": list(bytes.fromhex(proof))}
        Path("proof.json").write_text(json.dumps(claim))
        try:
            if ezkl.verify("proof.json", settings, f"{keys}/vk", "srs") is not True:
                return False
        except BaseException as error:  # a panic is no Exception
            if "[halo2]" in str(error) or type(error).__name__ == "PanicException":
                return False
            raise
    return True


if __name__ == "__main__":
    _jobs: dict[str, Any] = {job.__name__: job for job in (make_srs, derive, commit, prove, verify)}
    Path("result.json").write_text(json.dumps(_jobs[sys.argv[1]](**json.loads(sys.argv[2]))))
