"""The engines on a device, as npuport.runtime drives them, for Python 3.7 with nothing of npuport installed."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import npuport_kernel
import numpy as np


class Npu:
    """Takes its inputs in order, and already in the vendor's layout."""

    def __init__(self, stage: dict[str, Any], profile: bool) -> None:
        from rknnlite.api import RKNNLite

        self._lite = RKNNLite(verbose=True) if profile else RKNNLite()
        if self._lite.load_rknn(stage["file"]) != 0 or self._lite.init_runtime(**stage["options"]) != 0:
            self._lite.release()
            raise RuntimeError("the NPU runtime refused the file")
        self.version = str(self._lite.get_sdk_version())

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        results = self._lite.inference(list(inputs.values()))
        if results is None:
            raise RuntimeError("the NPU runtime returned nothing")
        return {str(index): result for index, result in enumerate(results)}

    def close(self) -> None:
        self._lite.release()


class Ncnn:
    def __init__(self, stage: dict[str, Any], profile: bool) -> None:
        import ncnn

        self._mat, self._net, self._outputs, self.version = ncnn.Mat, ncnn.Net(), stage["outputs"], ncnn.__version__
        self._net.opt.use_vulkan_compute = False
        # On ARMv8.2 ncnn would store and sum in fp16, which only a stage that has passed the gate that way may do.
        if stage["options"].get("fp16_arithmetic") is not True:
            options = self._net.opt
            options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        if stage["threads"]:
            self._net.opt.num_threads = stage["threads"]
        npuport_kernel.register_layers(ncnn, self._net, stage["operators"], stage["libraries"])
        if self._net.load_param(stage["file"]) or self._net.load_model(stage["weights"]):
            raise RuntimeError("ncnn refused the files")

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        results = {}
        with self._net.create_extractor() as extractor:
            for name, array in inputs.items():
                extractor.input(name, self._mat(np.ascontiguousarray(array)).clone())
            for name in self._outputs:
                mat = self._mat()
                if extractor.extract(name, mat):
                    raise RuntimeError(f"ncnn failed to compute {name!r}")
                results[name] = np.array(mat)
        return results

    def close(self) -> None:
        self._net.clear()


class Cpu:
    def __init__(self, stage: dict[str, Any], profile: bool) -> None:
        import onnxruntime

        options, self.version = onnxruntime.SessionOptions(), onnxruntime.__version__
        options.intra_op_num_threads, options.enable_profiling = stage["threads"], profile
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not stage["options"].get("optimise", True):
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(stage["file"], options, providers=["CPUExecutionProvider"])
        self._outputs = stage["outputs"]

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        results = self._session.run(self._outputs, inputs)
        return {name: results[index] for index, name in enumerate(self._outputs)}

    def events(self) -> list[Any]:
        return json.loads(Path(self._session.end_profiling()).read_bytes())

    def close(self) -> None:
        self._session = None


class Operator(npuport_kernel.OperatorEngine):
    version = ""

    def __init__(self, stage: dict[str, Any], profile: bool) -> None:
        super().__init__(stage, stage["libraries"], stage["weights"])


ENGINES = {"npu": Npu, "ncnn": Ncnn, "cpu": Cpu, "operator": Operator}
