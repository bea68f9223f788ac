"""A verifier checks what operator_flow.py left in OUT.

python examples/verifier_flow.py OUT
"""

import sys
from pathlib import Path

from zkunlearn.verifier import Rejected, verify

out = Path(sys.argv[1])
try:
    verdict = verify(
        out / "workspace/evidence",
        request=out / "request.zku",
        release=out / "workspace/release",
        operator=out / "operator.key.pub",  # in real use, get this key from the operator directly
    )
except Rejected as error:
    sys.exit(f"Rejected: {error}")
print(verdict)
