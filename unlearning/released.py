"""Running a release in onnxruntime."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from ..circuits.errors import InputError
from ..circuits.files import StrPath
from ..circuits.machine import cores
from ..circuits.progress import track
from ..circuits.release import GRAPH
from .classifier import Margins
from .data import Data, Labelled, Source
from .data_files import labelled, read_data
from .export import INPUT, METADATA
from .inputs import InputSpec
from .user_code import brief, load_function

_BATCH_BYTES = 2**22


class Released:
    """The ONNX file in a release folder. `weights` replaces some of its weights, in memory."""

    def __init__(self, release: StrPath, weights: Mapping[str, np.ndarray] | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, cores()
        self._values = [
            onnxruntime.OrtValue.ortvalue_from_numpy(v) for v in (weights or {}).values()
        ]
        if weights:
            options.add_external_initializers(list(weights), self._values)
        path = graph_path(release)
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"onnxruntime cannot load the model ({brief(error)})") from error
        self.record = json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA])

    def spec(self, preprocess: str | None = None) -> InputSpec:
        """What the release says of its input. A user's own function must be named again."""
        recorded, processor = self.record["preprocessing"], None
        if preprocess is None and "function" in recorded:
            raise InputError(f"the model needs the function {recorded['function']} as --preprocess")
        if "processor" in recorded:
            import transformers  # slow to import

            kind = getattr(transformers, recorded["processor"]["image_processor_type"])
            processor = kind.from_dict(recorded["processor"])
        classes = self.record["classes"]
        function = None if preprocess is None else load_function(preprocess)
        return InputSpec(function, processor, None if classes is None else tuple(classes))

    @property
    def classes(self) -> int:
        """The number of outputs."""
        given = self.record["input"]
        blank = torch.from_numpy(np.zeros([1, *given["shape"]], given["dtype"]))
        return max(self.logits(blank).shape[1], 2)

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        """Run the model."""
        size = max(_BATCH_BYTES // x[0].nbytes, 1)
        try:
            outputs = [self._session.run(None, {INPUT: part.numpy()})[0] for part in x.split(size)]
        except Exception as error:
            expected = f"{self.record['input']['dtype']} {tuple(self.record['input']['shape'])}"
            raise InputError(
                f"the ONNX model takes {expected} and cannot run on a batch of shape "
                f"{tuple(x.shape)}; check the data ({brief(error)})"
            ) from error
        return torch.cat([torch.as_tensor(output) for output in outputs])

    def datasets(
        self, paths: Sequence[StrPath], preprocess: str | None, classes: tuple[str, ...] | None
    ) -> list[Labelled]:
        """Data files as this model's inputs."""
        spec = self.spec(preprocess)
        spec = spec if classes is None else replace(spec, classes=classes)
        return labelled([read_data(path) for path in paths], spec, lambda: self.classes)

    def accuracy(self, data: Data) -> float:
        """The share of the records that the model gets right."""
        return float(self.right(data).double().mean())

    def right(self, data: Data) -> torch.Tensor:
        """Whether the model gets each record right."""
        source = Source(data, "check")
        batches = track(source.everything(), "Measuring accuracy, batches", source.batch_count())
        right = [Margins.of(self.logits(batch.x), batch.y).right for batch in batches]
        if not right:
            raise InputError("the check data is empty; give some records")
        return torch.cat(right)


def compare_accuracy(
    release: StrPath,
    weights: Mapping[str, np.ndarray],
    paths: Sequence[StrPath],
    *,
    preprocess: str | None = None,
    classes: tuple[str, ...] | None = None,
) -> list[tuple[float, float]]:
    """On each data file, the release's accuracy as it is and with `weights` from `preview`."""
    before, after = Released(release), Released(release, weights)
    sets = before.datasets(paths, preprocess, classes)
    return [(before.accuracy(data), after.accuracy(data)) for data in sets]


def graph_path(release: StrPath) -> Path:
    """A release's ONNX file."""
    path = Path(release) / GRAPH
    if not path.is_file():
        raise InputError(f"{release} has no {GRAPH}; give a workspace's release folder")
    return path
