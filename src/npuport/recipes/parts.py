"""The graphs that a model is cut into: as sources for the loop, and as the original runs them."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array, Runner, Tensors
from npuport.errors import require
from npuport.sources import Port, Request, Source
from npuport.sources.models import onnx_file, torch_module
from npuport.sources.samples import Samples, collect

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Direct:
    """Lets a task's code run on the original's parts, in the place of a bundle."""

    runners: Mapping[str, Runner]

    def run(self, inputs: Mapping[str, Array], *, graph: str | None = None) -> Tensors:
        return self.runners[str(graph)].run(inputs)

    def map(self, inputs: Iterable[Mapping[str, Array]], *, graph: str | None = None) -> Iterator[Tensors]:
        return (self.run(feed, graph=graph) for feed in inputs)


@dataclass(frozen=True)
class TorchRunner:
    """A PyTorch module that takes its inputs by name, and returns a mapping."""

    module: Any

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        torch = require("torch", "torch")
        with torch.no_grad():
            results = self.module(**{name: torch.from_numpy(np.array(values)) for name, values in inputs.items()})
        return {name: tensor.numpy() for name, tensor in results.items()}

    def close(self) -> None:
        """Nothing is open."""


def stored(named: Mapping[str, Tensors] | Iterable[tuple[str, Tensors]], scratch: Path) -> Samples:
    feeds = dict(named)
    ports = [Port(name, array.dtype.name, None) for name, array in next(iter(feeds.values())).items()]
    return collect({label: feed.copy for label, feed in feeds.items()}, ports, {}, {}, scratch)


def export_module(
    name: str,
    module: Any,
    feeds: Mapping[str, Tensors],
    synthetic: bool,
    scratch: Path,
    finish: Callable[[ir.Model], ir.Model] = lambda model: model,
) -> Source:
    """A PyTorch module that takes its inputs by name, with itself as the reference. `finish` may change its graph."""
    from npuport.sources.models import torch_export

    log.info("Exporting the graph %s to ONNX", name)
    samples, model = stored(feeds, scratch), torch_module.from_object(module)
    assert model
    path, eager, guards = torch_export.export(model, samples, {}, Request(module), scratch, finish)
    return replace(source_of(name, path, samples, synthetic, eager), guards=guards)


def source_of(name: str, path: Path, samples: Samples, synthetic: bool, eager: Runner | None = None) -> Source:
    model = onnx_file.read_graph(path)
    outputs = tuple(value.name for value in model.graph.output)
    return Source(name, path, onnx_file.inputs_of(model), outputs, samples, synthetic, {}, eager, None)
