"""Runs one ncnn stage."""

import ctypes
import logging
import os
import platform
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from npuport.arrays import Array, Tensors, is_frozen
from npuport.bundle.manifest import Stage
from npuport.errors import InputError, PortError, require
from npuport.runtime.kernel import register_layers
from npuport.runtime.lengths import unmet

# The stage option that says that the file's fp16 layers have passed the gate on the ARM kernels.
FP16_ARITHMETIC = "fp16_arithmetic"
# The stage option that names the blobs that flag an index outside its axis, each with its node.
INDEX_CHECKS = "index_checks"
# The number of a layer's mask among its parameters, and the bits that turn off fp16 storage and arithmetic, and Vulkan.
MASK, NO_FP16, NO_VULKAN = 31, 3, 16
# This bit turns off only a feature of Vulkan. Beside NO_VULKAN it marks the masks that a GPU in float32 does not need.
MAY_USE_GPU = 8
# From Linux's <sys/auxv.h> and <asm/hwcap.h>.
_AT_HWCAP, _HWCAP_ASIMDHP = 16, 1 << 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NcnnOptions:
    threads: int = 0
    """With 0, ncnn takes the big cores."""
    light_mode: bool = True
    vulkan: bool = False


def has_fp16_arithmetic() -> bool:
    """Whether this machine's own CPU has ARM's fp16 arithmetic. A Cortex-A53 or A72 does not."""
    if sys.platform == "linux" and platform.machine() == "aarch64" and sys.maxsize > 2**32:
        return bool(ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDHP)
    return sys.platform == "darwin" and platform.machine() == "arm64"


def host_engine() -> str:
    return f"ncnn on this {platform.machine()} CPU"


def has_gpu() -> bool:
    """Whether ncnn finds a Vulkan device. If not, this says so."""
    ncnn = require("ncnn", "ncnn")
    if hasattr(ncnn, "get_gpu_count") and ncnn.get_gpu_count() > 0:
        return True
    log.warning("ncnn finds no Vulkan device here, so it runs on the CPU.")
    return False


class NcnnEngine:
    def __init__(
        self,
        stage: Stage,
        param: str | Path,
        weights: str | Path,
        options: NcnnOptions,
        libraries: Mapping[str, str | Path] | None = None,
    ) -> None:
        self._ncnn = require("ncnn", "ncnn")
        self._stage = stage
        self._net = net = self._ncnn.Net()
        net.opt.lightmode = options.light_mode
        net.opt.use_vulkan_compute = options.vulkan
        if options.vulkan or not stage.options.get(FP16_ARITHMETIC):
            # The gate has not seen fp16 there. A file of an earlier release has no masks that would turn it off.
            net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
        if options.threads:
            net.opt.num_threads = options.threads
        if libraries:
            register_layers(self._ncnn, net, list(map(dict, stage.operators)), libraries)
        # As bytes, since ncnn's binding refuses a text path that is not UTF-8.
        status = net.load_param_mem(_read_for_gpu(param)) if options.vulkan else net.load_param(os.fsencode(param))
        if status or net.load_model(os.fsencode(weights)):
            raise PortError(
                f"ncnn {self._ncnn.__version__} cannot load {Path(param).name}. Its own message is above; if that "
                "names a layer or a parameter, upgrade ncnn."
            )
        self._outputs = list_results(stage)
        self._frozen: dict[str, tuple[Array, Any]] = {}

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        check_inputs(self._stage, inputs)
        results = {}
        with self._net.create_extractor() as extractor:
            for name, array in inputs.items():
                extractor.input(name, self._copy_to_mat(name, array))
            for name in self._outputs:
                mat = self._ncnn.Mat()
                if status := extractor.extract(name, mat):
                    raise PortError(f"ncnn failed to compute {name!r} in stage {self._stage.name} (status {status}).")
                results[name] = np.array(mat)
        return check_indices(self._stage, results)

    def close(self) -> None:
        self._frozen.clear()
        self._net.clear()

    def _copy_to_mat(self, name: str, array: Array) -> Any:
        """The copy has ncnn's alignment. That of an array which nothing can change serves the next call too.

        ncnn overwrites a Mat only where it has the one reference to it.
        """
        earlier, mat = self._frozen.pop(name, (None, None))
        if not (is_frozen(array) and earlier is not None and earlier.__array_interface__ == array.__array_interface__):
            contiguous = np.ascontiguousarray(array)
            mat = self._ncnn.Mat(contiguous).clone()
        if is_frozen(array):
            self._frozen[name] = array, mat
        return mat


def list_results(stage: Stage) -> list[str]:
    """The blobs to extract."""
    return [*(wire.engine_name or wire.name for wire in stage.outputs), *stage.options.get(INDEX_CHECKS, ())]


def check_indices(stage: Stage, results: Tensors) -> Tensors:
    """The results without their flags, if none of those is set."""
    for blob, node in stage.options.get(INDEX_CHECKS, {}).items():
        if results.pop(blob).any():
            raise InputError(f'On these inputs, the node "{node}" gets an index outside its table.')
    return results


def check_inputs(stage: Stage, blobs: Mapping[str, Array]) -> None:
    """ncnn would read beyond a tensor, or take the nearest row of a table, and say nothing."""
    options, inputs = stage.options, {wire.name: blobs[wire.engine_name or wire.name] for wire in stage.inputs}
    if "sizes" in options and (problem := unmet(options["sizes"], {k: a.shape for k, a in inputs.items()})):
        given = ", ".join(f"{name!r} {list(array.shape)}" for name, array in inputs.items())
        raise InputError(f"The model does not take inputs of these sizes ({given}): {problem}.")
    for name, rows in options.get("rows", {}).items():
        if (outside := inputs[name][(inputs[name] < 0) | (inputs[name] >= rows)]).size:
            raise InputError(f"{name!r} holds {outside[0]}, and indexes a table with the rows 0 to {rows - 1}.")


def _read_for_gpu(param: str | Path) -> str:
    """The file's text, without its shape hints and the masks that keep layers off the GPU only because of fp16.

    With a hint for a layer's input and none for its result, ncnn 20261020 makes no shader for it, and crashes.
    """
    masks = (NO_VULKAN | MAY_USE_GPU, NO_FP16 | NO_VULKAN | MAY_USE_GPU)
    pattern = rf" -23330=[\d,]+(?=( {MASK}=\d+)?$)| {MASK}=({masks[0]}|{masks[1]})$"
    return re.sub(pattern, "", Path(param).read_text(encoding="utf-8"), flags=re.MULTILINE)
