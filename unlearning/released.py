"""Running a release in onnxruntime."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from tokenizers import Tokenizer

from ..circuits.errors import InputError
from ..circuits.files import StrPath
from ..circuits.machine import cores
from ..circuits.progress import track
from ..circuits.release import GRAPH
from .classifier import Classifier
from .data import Data, Labelled, Source
from .data_files import read_data
from .export import METADATA
from .inputs import InputSpec
from .margins import Margins
from .raw_data import DataFile, labelled
from .regression import explained, is_regression
from .several import INPUT, Several, record_bytes
from .texts import unpadded
from .user_code import brief, load_function

_BATCH_BYTES = 2**22
_EXPORT_TOLERANCE = 1e-3  # of the largest logit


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
        if (record := self._session.get_modelmeta().custom_metadata_map.get(METADATA)) is None:
            raise InputError(f"{path} does not describe its input; give a release of `enroll`")
        self.record = json.loads(record)

    def spec(self, preprocess: str | None = None) -> InputSpec:
        """What the release says of its input. A user's own function must be named again."""
        recorded, processor = self.record["preprocessing"], None
        if preprocess is None and "function" in recorded:
            raise InputError(f"the model needs the function {recorded['function']} as --preprocess")
        if "processor" in recorded:
            import transformers  # slow to import

            kind = getattr(transformers, recorded["processor"]["image_processor_type"])
            processor = kind.from_dict(recorded["processor"])
        tokenizer = Tokenizer.from_str(recorded["tokenizer"]) if "tokenizer" in recorded else None
        classes = self.record["classes"]
        function = None if preprocess is None else load_function(preprocess)
        more = self.causal, recorded.get("padding", 0), tuple(recorded.get("features", ()))
        return InputSpec(function, processor, classes and tuple(classes), tokenizer, *more)

    @property
    def causal(self) -> bool:
        """Whether it is a language model."""
        return self.record.get("causal", False)

    @property
    def classes(self) -> int:
        """The number of classes. One output decides between two."""
        return max(self._outputs, 2)

    @cached_property
    def _outputs(self) -> int:
        blank = {
            name: torch.from_numpy(np.zeros([1, *given["shape"]], given["dtype"]))
            for name, given in self._inputs.items()
        }
        return self.logits(blank[INPUT] if list(blank) == [INPUT] else Several(blank)).shape[-1]

    @property
    def _inputs(self) -> dict[str, Any]:
        return self.record.get("inputs") or {INPUT: self.record["input"]}

    def logits(self, x: Any) -> torch.Tensor:
        """Run the model."""
        x, size = unpadded(x) if self.causal else x, max(_BATCH_BYTES // record_bytes(x), 1)
        own = self._session.get_inputs()[0].name  # a user's own ONNX file keeps its names
        outputs = []
        try:
            for start in range(0, len(x), size):
                part = x[start : start + size]
                given = part.named if isinstance(part, Several) else {own: part}
                outputs.append(self._session.run(None, {k: v.numpy() for k, v in given.items()})[0])
        except Exception as error:
            expected = (f"{v['dtype']} {tuple(v['shape'])}" for v in self._inputs.values())
            raise InputError(
                f"the ONNX model takes {' and '.join(expected)} and cannot run on a batch of shape "
                f"{tuple(x.shape)}; check the data ({brief(error)})"
            ) from error
        return torch.cat([torch.as_tensor(output) for output in outputs])

    def datasets(
        self,
        paths: Sequence[StrPath | DataFile],
        preprocess: str | None,
        classes: tuple[str, ...] | None,
    ) -> list[Labelled]:
        """Data files as this model's inputs."""
        spec = self.spec(preprocess)
        spec = spec if classes is None else replace(spec, classes=classes)
        files = [path if isinstance(path, DataFile) else read_data(path) for path in paths]
        return labelled(files, spec, lambda: self.classes)

    def accuracy(self, data: Data) -> float:
        """The share of the records that the model gets right or, for regression, R squared."""
        return float(self.right(data).double().mean())

    def right(self, data: Data) -> torch.Tensor:
        """Whether the model gets each record right or, for regression, its share of R squared."""
        numbers = is_regression(self._outputs, {"check": data})
        source = Source(data, "check", numbers=numbers)
        batches = track(source.everything(), "Measuring accuracy, batches", source.batch_count())
        if numbers:
            pairs = [(self.logits(batch.x), batch.y) for batch in batches]
            return explained(*map(torch.cat, zip(*pairs, strict=True)))
        pieces = (
            piece for batch in batches for piece in batch.batches(4 if self.causal else len(batch))
        )
        right = [Margins.on(self.logits(piece.x), piece).right for piece in pieces]
        if not right:
            raise InputError("the check data is empty; give some records")
        return torch.cat(right)


def check_export(classifier: Classifier, folder: Path, x: Any) -> None:
    """Refuse an ONNX file that computes other scores than the model does."""
    if not agrees(classifier, folder, x):
        raise InputError(
            "the ONNX export computes other scores than the model; remove whatever is random "
            "or depends on the batch size in its forward pass"
        )


@torch.no_grad()
def agrees(classifier: Classifier, folder: Path, x: Any) -> bool:
    """Whether a release computes the same scores, on a few inputs, as the model on the CPU."""
    released, classifier = Released(folder), classifier.on_cpu()
    for size in (1, 3):
        batch = x[torch.arange(size) % len(x)]
        expected, found = classifier(batch), released.logits(batch)
        allowed = _EXPORT_TOLERANCE * float(expected.abs().max())
        if found.shape != expected.shape or not float((found - expected).abs().max()) <= allowed:
            return False
    return True


def graph_path(release: StrPath) -> Path:
    """A release's ONNX file."""
    path = Path(release) / GRAPH
    if not path.is_file():
        raise InputError(f"{release} has no {GRAPH}; give a workspace's release folder")
    return path
