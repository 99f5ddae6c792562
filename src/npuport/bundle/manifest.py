"""The schema of manifest.json."""

from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict

from npuport.bundle.task import TaskSpec
from npuport.errors import MissingError

# Version 2 adds programs, 3 wires of pixels and the fills of padding, 4 files for several buckets, 5 cached decoders,
# and 6 rounded crops and a text recognizer's mask. A bundle has the lowest version that describes it, so older runtimes
# keep reading the rest.
FORMAT_VERSIONS = (1, 2, 3, 4, 5, 6)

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
    """A tensor as the original model has it."""

    name: str
    """Its name."""
    dtype: TypeName
    """NumPy's name for its type."""
    shape: OpenShape | None
    """Null is a dynamic axis. A shape of null has an unknown rank."""


class Wire(Port):
    """A tensor that enters or leaves a stage, and the form in which the stage's engine holds it.

    The two forms hold the same values in the same order, and their dynamic axes correspond in order. The change to NHWC
    for a 4-D input of an NPU stage comes on top of that.
    """

    engine_name: str | None = None
    """For ncnn, the blob. In a program, the tensor's name there."""
    engine_shape: OpenShape | None = None
    """For ncnn, the Mat's sizes from the outermost in: [w], [h, w], [c, h, w] or [c, d, h, w]. A batch axis of 1 is
    left out, and axes beyond four are merged.
    """
    engine_dtype: TypeName | None = None
    """For ncnn it is float32, also for integers and bools. An input that indexes a table is int32."""
    pixels: bool = False
    """The one exception to that order: the tensor is a uint8 NHWC image, and `engine_shape` is its NCHW or CHW form. An
    NPU takes it as it is, and scales it by `mean_values` and `std_values` in the stage's options. ncnn takes what
    `Mat::from_pixels` gives.
    """


Limit = Literal["compute", "memory", "layout", "cpu"]


class SlowLayer(Record):
    """One of the layers that take most of the predicted time."""

    name: str
    """The node that it came from. A layer that the compiler has added may have none."""
    operator: str
    dtype: str
    limit: Limit
    """What limits its speed."""
    ms: float


class Estimate(Record):
    """From the vendor compiler's layer table. The times are predictions, which a bundle of the first release lacks."""

    cycles: int
    """The sum of the compiler's layer totals. It is not a latency."""
    round_trips: int
    """How often a call leaves the NPU and returns, in or between stages."""
    latency_ms: float | None = None
    """The time of the NPU stages on one core, with the layers that the NPU's runtime computes on the CPU."""
    latency_range_ms: tuple[float, float] | None = None
    """Its likely range."""
    cpu_stages_ms: float = 0.0
    """What CPU stages and programs add."""
    conversion_ms: float = 0.0
    """What converting floats on their way into and out of the NPU stages adds."""
    slowest: tuple[SlowLayer, ...] = ()
    """The five slowest layers."""
    caveat: str | None = None
    """A sentence, if the model or the chip is unlike those with published times."""

    @property
    def call_ms(self) -> float:
        return (self.latency_ms or 0) + self.cpu_stages_ms + self.conversion_ms


class Figures(Record):
    """The totals that the manifest, each graph and each bucket have."""

    macs: int = 0
    """The multiply-accumulates of a call, counted on the original, so that a rewrite cannot raise a share."""
    accelerated_share: float = 0.0
    """The part of them in NPU or ncnn stages, less what the vendor's compiler leaves on the CPU."""
    int8_share: float = 0.0
    """The part of them that the compiler's own table shows in INT8."""
    fp16_arithmetic_share: float = 0.0
    """The part of them that ncnn sums in fp16 on an ARM CPU."""
    estimate: Estimate | None = None
    """For a Rockchip target, the predicted time."""


class Call(Record):
    """One use of a custom operator."""

    operator: str
    settings: tuple[int, ...]
    """The kernel's sizes and attributes, as the 32-bit words of its struct."""
    inputs: tuple[tuple[int, ...], ...]
    outputs: tuple[tuple[int, ...], ...]


class OperatorFiles(Record):
    """The native code of a custom operator."""

    device: Literal["cpu", "gpu"]
    """Where it computes as a plugin of an NPU stage. Anywhere else it is on the CPU."""
    signature: int
    """A hash of the package, which each library repeats."""
    libraries: dict[str, BundlePath]
    """The files by platform, such as linux-aarch64."""


class Step(Record):
    """One call of a built-in operator."""

    op: str
    """Reshape, Transpose, Concat, Gather, ReduceSum, ReduceMax, ArgMax, Conv or MatMul; Add, Sub, Mul, Div, Pow, Max,
    Min, Equal, Greater or Where, which broadcast, and for which a bool is 0 or 1; or Cos, Erf, Exp, Floor, Log,
    Sigmoid, Sin, Sqrt or Tanh.
    """
    inputs: tuple[str, ...]
    """Gather's indices have one axis, and may be negative. Both operands of MatMul have at least two axes. Conv is 2-D
    and always has a bias, and the shapes give its groups.
    """
    output: str
    attributes: tuple[int, ...] = ()
    """The new shape of Reshape, or the permutation of Transpose. The axis of Concat, Gather, ArgMax or a reduction,
    which stays with size 1. The strides, dilations and pads of Conv, in ONNX's order.
    """


class Program(Record):
    """Float32 work that npuport's own runtimes do on the CPU, without ONNX Runtime.

    It is no stage and has no file. Its multiply-accumulates do not count as accelerated.
    """

    inputs: tuple[Wire, ...]
    outputs: tuple[Wire, ...]
    steps: tuple[Step, ...]
    """They are in running order."""
    constants: tuple[Port, ...] = ()
    data: str = ""
    """The constants' values in their order, as little-endian float32 in Base64."""
    sha256: str
    """The hash of the text in `data`."""


class Stage(Record):
    """A subgraph that one engine runs."""

    name: str
    device: Device
    file: BundlePath
    """What the engine loads: .rknn, .param or .onnx."""
    dynamic: bool = False
    """Whether the NPU's file holds this stage for several buckets. A runtime then sets the input shapes first. CPU
    stages may share a file too.
    """
    weights: BundlePath | None = None
    """The weights, if they have a file of their own."""
    source: BundlePath | None = None
    """The graph from which the simulator rebuilds an NPU stage."""
    options: dict[str, Any] = {}
    """The compiler's settings. For a CPU stage, `optimise: false` turns ONNX Runtime's optimizer off. For ncnn, a
    runtime turns fp16 off unless `fp16_arithmetic` is true. The conditions on dynamic axes are here too, and each blob
    that `index_checks` names is 0 unless an index is out of range.
    """
    operators: tuple[Call, ...] = ()
    """Each call of a custom operator. A CPU stage that has one is that operator alone."""
    inputs: tuple[Wire, ...]
    """They are in the engine's order, as the outputs are."""
    outputs: tuple[Wire, ...]
    prologue: Program | None = None
    """What runs just before the stage."""
    epilogue: Program | None = None
    """What runs just after it."""

    @property
    def programs(self) -> tuple[Program, ...]:
        return tuple(program for program in (self.prologue, self.epilogue) if program)

    @property
    def sequence(self) -> tuple["Stage | Program", ...]:
        """The stage between its programs."""
        return (*([self.prologue] if self.prologue else []), self, *([self.epilogue] if self.epilogue else []))


class Bucket(Figures):
    """A graph for one set of input shapes. A call takes the first bucket whose shapes match."""

    shapes: dict[str, OpenShape]
    stages: tuple[Stage, ...]
    """They run in order, wired by the names of their tensors."""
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
    """How an input that matches no bucket is padded to the next one. The gate has shown that to be correct."""

    axes: dict[str, tuple[int, ...]]
    """The padded axes of each input."""
    shortest: int
    """The least length that may be padded."""
    trims: tuple[Trim, ...]
    """Each cuts one axis of one output."""
    fills: dict[str, int] = {}
    """The masks that are not padded with zeros, each with its value."""


class InputRange(Record):
    """The values of one input for which the verdict holds."""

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
    """Null is no limit."""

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
    """One network. A plain model has one, which is called `main`."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    constants: dict[str, Any] = {}
    """Inputs that were built in. A caller may pass them, with these values only."""
    state: dict[str, str] = {}
    """For each input that is carried from step to step, the output that feeds it. The caller runs the loop."""
    buckets: tuple[Bucket, ...]
    padding: Padding | None = None
    envelope: Envelope | None = None
    """A bundle of the first release has none, and gets no warnings."""
    reference: BundlePath | None = None
    """The original as ONNX, against which `verify` compares."""
    gated_in_parts: bool = False
    """Whether the scores that enter its TopK, ArgMax or NMS are compared, and then what is selected from them."""


def choose_format_version(graphs: Collection[Graph], task: TaskSpec | None = None) -> int:
    """A runtime of version 1 ignores fields that it does not know, so it must refuse a bundle that needs them."""
    stages = [stage for graph in graphs for bucket in graph.buckets for stage in bucket.stages]
    if task and ((task.picture and task.picture.crop_rounds) or task.settings.get("recognizer", {}).get("mask")):
        return 6
    if task and task.settings.get("step"):
        return 5
    if any(stage.dynamic for stage in stages):
        return 4
    fills = any(graph.padding and graph.padding.fills for graph in graphs)
    if fills or any(wire.pixels for stage in stages for wire in stage.inputs):
        return 3
    return 2 if any(stage.programs for stage in stages) else 1


class StageSummary(Record):
    """A stage, as the top of the manifest lists it."""

    name: str
    device: Device
    file: BundlePath


class Manifest(Figures):
    """The whole of manifest.json. Unknown fields outside `task` are ignored."""

    format_version: int = 1
    """5 if the task has a cached decoder, else 4 if a stage is `dynamic`, else 3 if one takes `pixels` or the padding
    has `fills`, else 2 if one has a program, and otherwise 1. A runtime refuses any other version.
    """
    model: str
    revision: str | None = None
    """For a model from the hub, the commit of its repository."""
    target: str
    precision: Precision
    graphs: dict[str, Graph]
    task: TaskSpec | None = None
    """How images, audio or text become inputs, and what the outputs mean."""
    stages: tuple[StageSummary, ...]
    operators: dict[str, OperatorFiles] = {}
    """The custom operators, by name."""
    tools: dict[str, str]
    """The versions of the tools, by package."""
    files: dict[BundlePath, str] = {}
    """The SHA-256 of each other file, by path."""

    def list_stages(self) -> list[Stage]:
        """Those of every bucket of every graph."""
        return [stage for graph in self.graphs.values() for bucket in graph.buckets for stage in bucket.stages]

    def library(self, operator: str, platform: str) -> str:
        built = self.operators[operator].libraries
        if platform not in built:
            advice = " Set ANDROID_NDK_HOME, and convert again." * platform.startswith("android")
            raise MissingError(f"The operator {operator} is built for {' and '.join(built)}, not {platform}.{advice}")
        return built[platform]
