"""Runs a stage's prologue or epilogue with NumPy alone."""

import base64
import math
from collections.abc import Mapping

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.bundle.manifest import Program
from npuport.errors import InputError
from npuport.runtime.steps import KERNELS


class ProgramEngine:
    def __init__(self, program: Program) -> None:
        if unknown := sorted({step.op for step in program.steps} - KERNELS.keys()):
            raise InputError(f"The bundle has built-in operators that this npuport lacks, {unknown}. Upgrade npuport.")
        self._steps = program.steps
        self._results = [wire.engine_name or wire.name for wire in program.outputs]
        self._last_reader = {name: step for step in program.steps for name in step.inputs if name not in self._results}
        try:
            self._constants = _read_constants(program)
        except (ValueError, TypeError) as error:
            raise InputError(f"manifest.json is damaged: a program's constants cannot be read ({error}).") from None

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        tensors = {**self._constants, **inputs}
        for step in self._steps:
            try:
                # Infinity and NaN are results like any other, as they are in ONNX Runtime.
                with np.errstate(all="ignore"):
                    result = KERNELS[step.op](step.attributes, *(tensors[name] for name in step.inputs))
            except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
                raise InputError(f"manifest.json is damaged: a {step.op} step does not fit ({error}).") from None
            tensors[step.output] = np.asarray(result, np.float32)
            for name in step.inputs:
                if self._last_reader.get(name) is step:
                    tensors.pop(name, None)
        # A result may be a view of a constant, or of an array that the caller refills.
        return {name: tensors[name].copy() for name in self._results}

    def close(self) -> None:
        """There is nothing to release."""


def _read_constants(program: Program) -> Tensors:
    values, constants = np.frombuffer(base64.b64decode(program.data), "<f4"), {}
    for port in program.constants:
        sizes = [size or 0 for size in port.shape or ()]
        constants[port.name], values = values[: math.prod(sizes)].reshape(sizes), values[math.prod(sizes) :]
    return constants
