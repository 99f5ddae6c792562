"""Compares a model that chooses, as a detector does with TopK or NMS.

fp16 can reorder near-equal scores, so a correct model may fail a row-by-row comparison. The gate therefore takes such a
model in parts. The scores that enter each selection are compared as outputs are. The original then selects from the
converted model's scores, and what follows is compared. A wrong score fails the first comparison. A wrong selection, or
anything wrong after it, fails the second.
"""

import hashlib
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from npuport.arrays import Array, Tensors
from npuport.bundle.folder import Bundle
from npuport.bundle.manifest import Port
from npuport.errors import PortError
from npuport.isolation import ChildError
from npuport.npz import read_npz, write_npz
from npuport.operators.registry import Operator
from npuport.sources.models.onnx_file import read_graph
from npuport.targets.isolated_onnx import IsolatedOnnx

# Each with the output that holds its choice. The values alone of a TopK change smoothly.
_CHOOSERS = {"TopK": 1, "ArgMax": 0, "ArgMin": 0, "NonZero": 0, "NonMaxSuppression": 0}
_SUFFIX = " of the port"


def chosen_from(path: Path) -> tuple[str, ...]:
    """The tensors from which a model chooses."""
    return tuple(dict.fromkeys(node.input[index] for node, index in _choices(read_graph(path).graph)))


def list_selection_ops(path: Path) -> set[str]:
    return {node.op_type for node, _ in _choices(read_graph(path).graph)}


def _choices(graph: onnx.GraphProto) -> Iterator[tuple[onnx.NodeProto, int]]:
    given = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    read = {name for node in graph.node for name in node.input} | {value.name for value in graph.output}
    computed: set[str] = set()
    for node in graph.node:
        if node.op_type in _CHOOSERS and not node.domain and node.output[_CHOOSERS[node.op_type]] in read:
            operands = node.input[: 2 if node.op_type == "NonMaxSuppression" else 1]
            yield from ((node, index) for index, name in enumerate(operands) if name in computed)
        if node.op_type not in ("Shape", "Size") and any(name in given or name in computed for name in node.input):
            computed.update(filter(None, node.output))


class ForcedSelectionReference:
    """The original, choosing from the converted model's scores."""

    def __init__(self, original: Path, operators: Sequence[Operator], scratch: Path) -> None:
        self.tensors = chosen_from(original)
        """What the converted model must return beside the model's outputs."""
        self._original, self._folder = original, Path(tempfile.mkdtemp(dir=scratch, prefix="follower-"))
        self._operators = operators
        self._engine: IsolatedOnnx | None = None
        self._turn = threading.Lock()

    def expected(self, inputs: Mapping[str, Array], actual: Tensors) -> Tensors:
        """What `actual` should be, the tensors chosen from included."""
        feed = {**inputs, **{name + _SUFFIX: actual[name] for name in self.tensors}}
        digest = hashlib.sha256(b"".join(np.ascontiguousarray(array).tobytes() for array in feed.values()))
        answer = self._folder / f"{digest.hexdigest()}.npz"
        with self._turn:
            if not answer.exists():
                self._engine = self._engine or self._open(actual)
                try:
                    write_npz(answer, self._engine.run(feed))
                except ChildError as error:
                    raise PortError(f"the original cannot go on from the converted model's choices: {error}") from None
        return read_npz(answer)

    def exposed(self, bundle: Bundle) -> Bundle:
        """A published bundle as one that returns those tensors too. Its stages already do."""
        ports = tuple(Port(name=name, dtype="float32", shape=None) for name in self.tensors)
        graphs = {
            name: graph.model_copy(update={"outputs": (*ports, *graph.outputs)})
            for name, graph in bundle.manifest.graphs.items()
        }
        return replace(bundle, manifest=bundle.manifest.model_copy(update={"graphs": graphs}))

    def close(self) -> None:
        if self._engine:
            self._engine.close()

    def _open(self, actual: Tensors) -> IsolatedOnnx:
        model = onnx.load(self._original, format="protobuf")
        graph = model.graph
        for node, index in list(_choices(graph)):
            node.input[index] += _SUFFIX
        returned = {value.name for value in graph.output}
        for name in self.tensors:
            kind = onnx.helper.np_dtype_to_tensor_dtype(actual[name].dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name + _SUFFIX, kind, [None] * actual[name].ndim))
            if name not in returned:
                graph.output.append(onnx.ValueInfoProto(name=name))
        onnx.save(model, self._folder / "model.onnx")
        return IsolatedOnnx(self._folder / "model.onnx", self._operators)
