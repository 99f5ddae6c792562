"""What a converted graph takes and returns: its ports, the inputs that are built in, and its carried state."""

from collections.abc import Mapping, Sequence

import numpy as np

from npuport.arrays import Tensors
from npuport.bundle.manifest import Bucket, OpenShape, Port
from npuport.errors import InputError
from npuport.graph.simplify.prepare import steering_inputs
from npuport.porting.plan import GraphPlan
from npuport.reference.cases import Case
from npuport.sources import Source
from npuport.sources.ports import quoted


def find_constants(source: Source, stored: GraphPlan | None) -> Tensors:
    """What the user fixed, and the inputs that steer the graph and never vary."""
    wanted = stored.constants if stored else () if source.synthetic else steering_inputs(source.path)
    first = source.samples[0]
    steady = {name: first[name] for name in wanted if name in first and name not in source.constants}
    for sample in source.samples if steady else ():
        steady = {name: value for name, value in steady.items() if np.array_equal(sample[name], value)}
    constants = {**source.constants, **steady}
    if stored and {name: value.tolist() for name, value in constants.items()} != stored.constants:
        raise InputError(f"The plan builds in {stored.constants}, and the samples or --set give other values.")
    if len(source.constants) == len(source.inputs):
        raise InputError("--set fixes every input, so there is nothing left to run.")
    return constants if len(constants) < len(source.inputs) else dict(source.constants)


def checked_state(state: Mapping[str, str], inputs: Tensors, outputs: Tensors) -> dict[str, str]:
    for name, output in state.items():
        flag = f"--state {name}={output}"
        if name not in inputs or output not in outputs:
            raise InputError(f"{flag} must pair an input ({quoted([*inputs])}) with an output ({quoted([*outputs])}).")
        if inputs[name].shape != outputs[output].shape:
            raise InputError(f"{flag} pairs the shapes {inputs[name].shape} and {outputs[output].shape}.")
    return dict(state)


def input_ports(case: Case, buckets: Sequence[Mapping[str, OpenShape]]) -> tuple[Port, ...]:
    """An input that is built in is in no bucket."""
    return tuple(
        Port(name=name, dtype=array.dtype.name, shape=_common([shapes.get(name, array.shape) for shapes in buckets]))
        for name, array in case.inputs().items()
    )


def output_ports(names: Sequence[str], buckets: Sequence[Bucket]) -> tuple[Port, ...]:
    stages = (stage for bucket in buckets for stage in bucket.stages)
    wires = [wire for stage in stages for each in stage.sequence for wire in each.outputs]
    types = {wire.name: wire.dtype for wire in wires}
    return tuple(
        Port(name=name, dtype=types[name], shape=_common([wire.shape for wire in wires if wire.name == name]))
        for name in names
    )


def _common(shapes: Sequence[OpenShape | None]) -> OpenShape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known, strict=True))
