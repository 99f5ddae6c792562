"""The user's OCR networks in ONNX Runtime, each at the size of its input. They are the reference."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.errors import InputError
from npuport.isolation import ChildError
from npuport.recipes.parts import Direct
from npuport.reference.onnx import open_original
from npuport.sources.models import onnx_file
from npuport.sources.ports import show, sizes_of
from npuport.tasks.ocr.lines import NARROWEST
from npuport.tasks.ocr.settings import CLASSIFIER, DETECTOR, RECOGNIZER, Network, OcrSettings
from npuport.tasks.ocr.tiles import GRID

REFERENCE = "the original networks in ONNX Runtime, unoptimized, each at the size of its input"
LINE_HEIGHT, CLASSIFIER_WIDTH = 48, 192
_ROLES = {4: DETECTOR, 3: RECOGNIZER, 2: CLASSIFIER}


class OriginalNetwork:
    """One ONNX file, whose role shows in its output. It runs on the inputs of the bundle's graph of that role."""

    def __init__(self, path: Path) -> None:
        inputs = onnx_file.inputs_of(onnx_file.read_whole(path))
        shape = inputs[0].shape if len(inputs) == 1 and inputs[0].dtype == "float32" else None
        if not shape or len(shape) != 4 or shape[0] not in (1, None) or shape[1] not in (3, None):
            taken = ", ".join(f"{port.dtype} {show(sizes_of(port, {}))}" for port in inputs)
            raise InputError(f"{path.name} takes {taken}, and an OCR network takes one float32 image of 1×3×H×W.")
        self.path, self.input, self.height, self.width = path, inputs[0].name, shape[2], shape[3]
        with contextlib.closing(engine := open_original(path)):
            self._engine = engine
            self.output, answer = self._try_sizes()
        self.role = _ROLES.get(answer.ndim)
        if (self.role == DETECTOR and answer.shape[1] != 1) or (self.role == CLASSIFIER and answer.shape != (1, 2)):
            self.role = None
        self.classes = answer.shape[-1]
        self.has_softmax = self.role != DETECTOR and np.allclose(answer.sum(-1), 1, atol=0.01) and answer.min() >= 0

    def _try_sizes(self) -> tuple[str, Array]:
        for height in (self.height,) if self.height else (LINE_HEIGHT, GRID):
            try:
                blank = np.zeros((1, 3, height, self.width or NARROWEST), np.float32)
                name, answer = next(iter(self._engine.run({self.input: blank}).items()))
            except ChildError as error:
                cause = error.detail
            else:
                self._line_height = height
                return name, answer
        raise InputError(f"{self.path.name} does not run on an image: {cause}")

    @property
    def network(self) -> Network:
        if self.role == DETECTOR:
            sizes = ((self.height, self.width),) if self.height else ()
            return Network(input=self.input, output=self.output, sizes=sizes)
        width = self.width or (CLASSIFIER_WIDTH if self.role == CLASSIFIER else None)
        return Network(input=self.input, output=self.output, sizes=((self._line_height, width),))

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        answer = self._engine.run(inputs)[self.output]
        return {self.output: np.log(np.maximum(answer, 1e-37)) if self.has_softmax else answer}

    def close(self) -> None:
        self._engine.close()


class Original:
    def __init__(self, networks: Mapping[str, OriginalNetwork], scaling: Mapping[str, object]) -> None:
        """`scaling` has the detector's mean and std, where they are not the usual ones."""
        self.networks, self.graphs = networks, Direct(networks)
        own = {role: each.network for role, each in networks.items()}
        detector = own[DETECTOR].model_copy(update=scaling) if DETECTOR in own else None
        self.settings = OcrSettings(detector=detector, classifier=own.get(CLASSIFIER), recognizer=own[RECOGNIZER])

    def close(self) -> None:
        """The engines start again when they are needed."""
        for network in self.networks.values():
            network.close()
