"""The schema of manifest.json."""

from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict

from npuport.bundle.task import TaskSpec
from npuport.errors import MissingError

# Version 2 adds programs, 3 wires of pixels and the fills of padding, 4 files for several buckets, and 5 cached
# decoders. A bundle has the lowest version that describes it, so older runtimes keep reading the rest.
FORMAT_VERSIONS = (1, 2, 3, 4, 5)

Device = Literal["npu", "ncnn", "cpu"]
Precision = Literal["fp16", "int8", "auto"]
OpenShape = tuple[int | None, ...]


def _inside(path: str) -> str:
    parsed = PurePosixPath(path)
    if not parsed.parts or parsed.is_absolute() or ".." in parsed.parts or "\\" in path or "\0" in path:
        raise ValueError(f"{path!r} is not a path inside the bundle")
    return path


def _known(dtype: str) -> str:
    try:
        np.dtype(dtype)
    except TypeError:
        raise ValueError(f"{dtype!r} is not a NumPy type") from None
    return dtype


BundlePath = Annotated[str, AfterValidator(_inside)]
TypeName = Annotated[str, AfterValidator(_known)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Port(Record):
    """A tensor as the model has it. None is an axis whose size varies; a shape of None has an unknown rank."""

    name: str
    dtype: TypeName
    shape: OpenShape | None


class Wire(Port):
    """A tensor that enters or leaves a stage, and the form in which the stage's engine holds it.

    The two forms hold the same values in the same order. Their axes of None correspond, in order.
    """

    engine_name: str | None = None
    engine_shape: OpenShape | None = None
    engine_dtype: TypeName | None = None
    pixels: bool = False
    """The one exception to that order: the tensor is an NHWC image, and the engine's form is NCHW or CHW."""


Limit = Literal["compute", "memory", "layout", "cpu"]


class SlowLayer(Record):
    name: str
    """Of the node that it came from. A layer that the compiler has added may have none."""
    operator: str
    dtype: str
    limit: Limit
    ms: float


class Estimate(Record):
    """From the vendor compiler's layer table. The times are predictions, which a bundle of the first release lacks."""

    cycles: int
    round_trips: int
    latency_ms: float | None = None
    """Of the NPU stages on one core, with the layers that the NPU's runtime computes on the CPU."""
    latency_range_ms: tuple[float, float] | None = None
    cpu_stages_ms: float = 0.0
    conversion_ms: float = 0.0
    """Of floats on their way into and out of the NPU stages."""
    slowest: tuple[SlowLayer, ...] = ()
    caveat: str | None = None

    @property
    def call_ms(self) -> float:
        return (self.latency_ms or 0) + self.cpu_stages_ms + self.conversion_ms


class Figures(Record):
    macs: int = 0
    accelerated_share: float = 0.0
    int8_share: float = 0.0
    fp16_arithmetic_share: float = 0.0
    """Of ncnn stages: the part of the work whose sums are in fp16 on an ARM CPU."""
    estimate: Estimate | None = None


class Call(Record):
    """One use of a custom operator."""

    operator: str
    settings: tuple[int, ...]
    """The kernel's sizes and attributes, as the 32-bit words of its struct."""
    inputs: tuple[tuple[int, ...], ...]
    outputs: tuple[tuple[int, ...], ...]


class OperatorFiles(Record):
    device: Literal["cpu", "gpu"]
    """Where it computes as a plugin of an NPU stage. Anywhere else it is on the CPU."""
    signature: int
    """Of the package, which each library repeats."""
    libraries: dict[str, BundlePath]
    """By platform, such as linux-aarch64."""


class Step(Record):
    """One call of a built-in operator. `npuport.runtime.steps` says what each does with its attributes."""

    op: str
    inputs: tuple[str, ...]
    output: str
    attributes: tuple[int, ...] = ()


class Program(Record):
    """Float32 work that npuport's own runtimes do on the CPU, for a chip that has no ONNX Runtime."""

    inputs: tuple[Wire, ...]
    outputs: tuple[Wire, ...]
    steps: tuple[Step, ...]
    constants: tuple[Port, ...] = ()
    data: str = ""
    """The constants' values in their order, as little-endian float32 in Base64."""
    sha256: str
    """Of the text in `data`."""


class Stage(Record):
    name: str
    device: Device
    file: BundlePath
    dynamic: bool = False
    """Whether the NPU's file holds this stage for several buckets. A runtime then sets the input shapes first."""
    weights: BundlePath | None = None
    source: BundlePath | None = None
    """The graph from which the simulator rebuilds this stage, with `options` as the compiler's settings."""
    options: dict[str, Any] = {}
    operators: tuple[Call, ...] = ()
    """A CPU stage that has one is that operator alone."""
    inputs: tuple[Wire, ...]
    outputs: tuple[Wire, ...]
    prologue: Program | None = None
    epilogue: Program | None = None
    """What runs just before and just after the stage."""

    @property
    def programs(self) -> tuple[Program, ...]:
        return tuple(program for program in (self.prologue, self.epilogue) if program)

    @property
    def sequence(self) -> tuple["Stage | Program", ...]:
        """The stage between its programs."""
        return (*([self.prologue] if self.prologue else []), self, *([self.epilogue] if self.epilogue else []))


class Bucket(Figures):
    shapes: dict[str, OpenShape]
    stages: tuple[Stage, ...]
    plugin_stages: tuple[Stage, ...] = ()
    """The same work with custom operators inside NPU stages, for a runtime that can register them."""


class Trim(Record):
    """For inputs of length n, this axis of an output has `base + (n - origin) // stride * step` values."""

    output: str
    axis: int
    base: int
    origin: int
    stride: int
    step: int

    def size(self, length: int) -> int:
        return self.base + (length - self.origin) // self.stride * self.step


class Padding(Record):
    """Inputs may be padded along these axes, to the next bucket. The gate has shown that to be right."""

    axes: dict[str, tuple[int, ...]]
    shortest: int
    trims: tuple[Trim, ...]
    fills: dict[str, int] = {}
    """The masks that are not padded with zeros, each with its value."""


class InputRange(Record):
    low: float
    high: float
    least_peak: float = 0
    """An input whose largest magnitude is below this is too quiet."""
    least_high: float | None = None
    """An input whose largest value is below this is too dark, or an empty mask."""
    most_low: float | None = None
    """An input whose smallest value is above this is a full mask."""


class SizeRange(Record):
    """The sizes of one axis at which the export follows the PyTorch model's code."""

    input: str
    axis: int
    low: int = 1
    high: int | None = None

    @property
    def text(self) -> str:
        return f"from {self.low} to {self.high}" if self.high else f"from {self.low} up"


class Envelope(Record):
    """The inputs for which the verdict was shown to hold."""

    inputs: dict[str, InputRange] = {}
    finite_outputs: tuple[str, ...] = ()
    """The outputs in which the original never gave NaN or infinity."""
    sizes: tuple[SizeRange, ...] = ()


class Graph(Figures):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    constants: dict[str, Any] = {}
    """Inputs that were built in. A caller may pass them, with these values only."""
    state: dict[str, str] = {}
    """For each input that is carried from step to step, the output that feeds it."""
    buckets: tuple[Bucket, ...]
    padding: Padding | None = None
    envelope: Envelope | None = None
    reference: BundlePath | None = None
    """The original as ONNX, against which `verify` compares."""
    gated_in_parts: bool = False
    """Whether the scores that enter its TopK, ArgMax or NMS are compared, and then what is selected from them."""


def choose_format_version(graphs: Collection[Graph], task: TaskSpec | None = None) -> int:
    """A runtime of version 1 ignores fields that it does not know, so it must refuse a bundle that needs them."""
    stages = [stage for graph in graphs for bucket in graph.buckets for stage in bucket.stages]
    if task and task.settings.get("step"):
        return 5
    if any(stage.dynamic for stage in stages):
        return 4
    fills = any(graph.padding and graph.padding.fills for graph in graphs)
    if fills or any(wire.pixels for stage in stages for wire in stage.inputs):
        return 3
    return 2 if any(stage.programs for stage in stages) else 1


class StageSummary(Record):
    name: str
    device: Device
    file: BundlePath


class Manifest(Figures):
    format_version: int = 1
    model: str
    revision: str | None = None
    """For a model from the hub, the commit of its repository."""
    target: str
    precision: Precision
    graphs: dict[str, Graph]
    task: TaskSpec | None = None
    stages: tuple[StageSummary, ...]
    operators: dict[str, OperatorFiles] = {}
    tools: dict[str, str]
    files: dict[BundlePath, str] = {}
    """SHA-256 by path."""

    def list_stages(self) -> list[Stage]:
        """Those of every bucket of every graph."""
        return [stage for graph in self.graphs.values() for bucket in graph.buckets for stage in bucket.stages]

    def library(self, operator: str, platform: str) -> str:
        built = self.operators[operator].libraries
        if platform not in built:
            advice = " Set ANDROID_NDK_HOME, and convert again." * platform.startswith("android")
            raise MissingError(f"The operator {operator} is built for {' and '.join(built)}, not {platform}.{advice}")
        return built[platform]
