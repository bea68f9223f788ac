"""An operator enrolls a model, forgets a class, and takes the new weights back into torch.

python examples/operator_flow.py OUT
"""

import sys
from pathlib import Path

from zkunlearn.circuits.keys import keygen
from zkunlearn.prover import unlearn
from zkunlearn.unlearning import digits, enroll, load_release, request

out = Path(sys.argv[1])
workspace, key = out / "workspace", out / "operator.key"
keygen(key)
job = digits.prepare()  # any nn.Module will do, with (x, y) tensors, Datasets or DataLoaders

enroll(job.model, job.calibration, workspace, key=key)
request(workspace, None, job.forget, job.retain, out / "request.zku", key=key)
print("Certificate:", unlearn(workspace, out / "request.zku").certificate)

model = load_release(job.model, workspace / "release")
for name, (x, y) in zip(("forgotten digit", "other digits"), job.tests, strict=True):
    print(f"Accuracy on the {name}: {(model(x).argmax(1) == y).float().mean():.1%}")
