"""The schema of manifest.json."""

from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict

from npuport.bundle.task import TaskSpec
from npuport.errors import MissingError

FORMAT_VERSION = 1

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


class Estimate(Record):
    """From the vendor compiler's layer table. Cycles are a lower bound, not a latency."""

    cycles: int
    round_trips: int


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


class Stage(Record):
    name: str
    device: Device
    file: BundlePath
    weights: BundlePath | None = None
    source: BundlePath | None = None
    """The graph from which the simulator rebuilds this stage, with `options` as the compiler's settings."""
    options: dict[str, Any] = {}
    operators: tuple[Call, ...] = ()
    """A CPU stage that has one is that operator alone."""
    inputs: tuple[Wire, ...]
    outputs: tuple[Wire, ...]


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
    """Inputs may be filled up with zeros along these axes, to the next bucket. The gate has shown that to be right."""

    axes: dict[str, tuple[int, ...]]
    shortest: int
    trims: tuple[Trim, ...]


class Graph(Figures):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    constants: dict[str, Any] = {}
    """Inputs that were built in. A caller may pass them, with these values only."""
    state: dict[str, str] = {}
    """For each input that is carried from step to step, the output that feeds it."""
    buckets: tuple[Bucket, ...]
    padding: Padding | None = None
    reference: BundlePath | None = None
    """The original as ONNX, against which `verify` compares."""


class StageSummary(Record):
    name: str
    device: Device
    file: BundlePath


class Manifest(Figures):
    format_version: int = FORMAT_VERSION
    model: str
    target: str
    precision: Precision
    graphs: dict[str, Graph]
    task: TaskSpec | None = None
    stages: tuple[StageSummary, ...]
    operators: dict[str, OperatorFiles] = {}
    tools: dict[str, str]
    files: dict[BundlePath, str] = {}
    """SHA-256 by path."""

    def library(self, operator: str, platform: str) -> str:
        built = self.operators[operator].libraries
        if platform not in built:
            advice = " Set ANDROID_NDK_HOME, and convert again." * platform.startswith("android")
            raise MissingError(f"The operator {operator} is built for {' and '.join(built)}, not {platform}.{advice}")
        return built[platform]
