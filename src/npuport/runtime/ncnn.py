"""Runs one ncnn stage."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npuport.arrays import Array, Runner, Tensors
from npuport.bundle.manifest import Stage
from npuport.errors import InputError, PortError, require
from npuport.runtime.kernel import register_layers
from npuport.runtime.lengths import unmet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NcnnOptions:
    threads: int = 0
    """With 0, ncnn takes the big cores."""
    light_mode: bool = True
    vulkan: bool = False


OpenNcnn = Callable[[Stage, Path, Path, NcnnOptions, Mapping[str, Path]], Runner]
"""Takes the arguments of `NcnnEngine`."""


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
        if options.threads:
            net.opt.num_threads = options.threads
        if libraries:
            register_layers(self._ncnn, net, list(map(dict, stage.operators)), libraries)
        if net.load_param(str(param)) or net.load_model(str(weights)):
            raise PortError(
                f"ncnn {self._ncnn.__version__} cannot load {Path(param).name}. Its own message is above; if that "
                "names a layer or a parameter, upgrade ncnn."
            )
        self._names = {wire.name: wire.engine_name or wire.name for wire in stage.inputs}
        self._outputs = [wire.engine_name or wire.name for wire in stage.outputs]

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        self._check({name: inputs[blob] for name, blob in self._names.items()})
        results = {}
        with self._net.create_extractor() as extractor:
            for name, array in inputs.items():
                # The copy has ncnn's alignment, and is ncnn's to overwrite.
                contiguous = np.ascontiguousarray(array)
                extractor.input(name, self._ncnn.Mat(contiguous).clone())
            for name in self._outputs:
                mat = self._ncnn.Mat()
                if status := extractor.extract(name, mat):
                    raise PortError(f"ncnn failed to compute {name!r} in stage {self._stage.name} (status {status}).")
                results[name] = np.array(mat)
        return results

    def _check(self, inputs: Tensors) -> None:
        """ncnn would read beyond a tensor, or take the nearest row of a table, and say nothing."""
        options = self._stage.options
        if "sizes" in options and (problem := unmet(options["sizes"], {k: a.shape for k, a in inputs.items()})):
            given = ", ".join(f"{name!r} {list(array.shape)}" for name, array in inputs.items())
            raise InputError(f"The model does not take inputs of these sizes ({given}): {problem}.")
        for name, rows in options.get("rows", {}).items():
            if (outside := inputs[name][(inputs[name] < 0) | (inputs[name] >= rows)]).size:
                raise InputError(f"{name!r} holds {outside[0]}, and indexes a table with the rows 0 to {rows - 1}.")

    def close(self) -> None:
        self._net.clear()
