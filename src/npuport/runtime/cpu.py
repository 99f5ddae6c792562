"""Runs a CPU stage in ONNX Runtime."""

import os
from collections.abc import Mapping
from pathlib import Path

import onnxruntime

from npuport.arrays import Array, Tensors
from npuport.errors import PortError


class _RawPath(os.PathLike[bytes]):
    """ONNX Runtime refuses a text path that is not UTF-8, and would take plain bytes for the model itself."""

    def __init__(self, path: str | Path) -> None:
        self._bytes = os.fsencode(path)

    def __fspath__(self) -> bytes:
        return self._bytes


class CpuEngine:
    def __init__(self, path: str | Path, *, threads: int = 0, optimise: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = threads
        # Spinning threads would take the cores from whatever runs between two calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self._session = onnxruntime.InferenceSession(_RawPath(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise PortError(f"ONNX Runtime {onnxruntime.__version__} cannot load {Path(path).name}: {error}") from None
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        try:
            return dict(zip(self._outputs, self._session.run(None, dict(inputs)), strict=True))
        except Exception as error:
            raise PortError(f"ONNX Runtime failed: {error}") from None

    def close(self) -> None:
        self._session = None
