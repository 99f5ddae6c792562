"""Runs a stage in stock ncnn, as an app does, and measures what fp16 does to each layer. See npuport.isolation.

The emulated AArch64 Python runs this file too, so it imports nothing of npuport.
"""

import os
import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

# Threads that spin while they wait would take the cores from those that work.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import ncnn
import numpy as np

_register_layers = runpy.run_path(str(Path(__file__).parents[2] / "runtime/kernel.py"))["register_layers"]

Arrays = dict[str, Any]


class Session:
    def open(
        self,
        _: Arrays,
        param: str,
        weights: str,
        outputs: Sequence[str],
        calls: Sequence[dict[str, Any]],
        libraries: Mapping[str, str],
    ) -> tuple[None, Arrays]:
        self._files = os.fsencode(param), os.fsencode(weights)
        self._outputs, self._operators = outputs, (calls, libraries)
        self._nets: dict[bool, Any] = {}
        return None, {}

    def run(self, inputs: Arrays) -> tuple[None, Arrays]:
        """With ncnn's default options."""
        return None, self._results(self._start(inputs, fp16=True))

    def measure(self, inputs: Arrays, layers: Sequence[Mapping[str, Any]]) -> tuple[None, Arrays]:
        """Run in float32. Run each of `layers` in fp16 too, on the same operands, and save the differences."""
        exact = self._start(inputs, fp16=False)
        for layer in layers:
            rounded = self._start({name: _extract(exact, name) for name in layer["inputs"]}, fp16=True)
            for name, file in layer["errors"].items():
                got, wanted = _extract(rounded, name), _extract(exact, name)
                with np.errstate(invalid="ignore"):
                    np.save(file, np.where(got == wanted, 0, got - wanted))
        return None, self._results(exact)

    def replay(self, inputs: Arrays, errors: Mapping[str, str]) -> tuple[None, Arrays]:
        """Run in float32, and add saved differences to some blobs. They are given in running order."""
        extractor = self._start(inputs, fp16=False)
        for name, file in errors.items():
            _feed(extractor, name, _extract(extractor, name) + np.load(file))
        return None, self._results(extractor)

    def _start(self, inputs: Arrays, fp16: bool) -> Any:
        if fp16 not in self._nets:
            self._nets[fp16] = self._load(fp16)
        extractor = self._nets[fp16].create_extractor()
        for name, array in inputs.items():
            _feed(extractor, name, array)
        return extractor

    def _load(self, fp16: bool) -> Any:
        net = ncnn.Net()
        if not fp16:
            net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
        _register_layers(ncnn, net, *self._operators)
        if net.load_param(self._files[0]) or net.load_model(self._files[1]):
            raise RuntimeError(f"ncnn {ncnn.__version__} cannot load the stage")
        return net

    def _results(self, extractor: Any) -> Arrays:
        return {name: _extract(extractor, name) for name in self._outputs}


def _feed(extractor: Any, name: str, array: Any) -> None:
    contiguous = np.ascontiguousarray(array)
    extractor.input(name, ncnn.Mat(contiguous).clone())


def _extract(extractor: Any, name: str) -> Any:
    mat = ncnn.Mat()
    if status := extractor.extract(name, mat):
        raise RuntimeError(f"ncnn failed to compute {name!r} (status {status})")
    return np.array(mat)
