"""What the conversion loop needs of a target."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

import onnx
import onnx_ir as ir

from npuport.arrays import Array, Runner, Tensors
from npuport.bundle.manifest import Device, Estimate, Stage
from npuport.errors import PortError
from npuport.graph.precision.int8.units import Scheme
from npuport.targets.latency import LatencyModel, Work


@dataclass(frozen=True)
class Settings:
    """The part of a plan that a compiler sees."""

    disabled_rules: tuple[str, ...] = ()
    full_precision: tuple[str, ...] = ()
    fp16_arithmetic: tuple[str, ...] = ()
    pixels: tuple[str, ...] = ()
    """The float32 NCHW inputs whose values come from uint8 pixels. An engine that can may take those instead."""
    int8_weights: bool = False


@dataclass(frozen=True)
class Layer:
    """A layer as the compiler made it. `node` is the index, in its stage, of the node that it came from."""

    op: str
    node: int | None
    on_cpu: bool
    multiplies: bool
    cycles: int
    elements: int
    dtype: str
    fp16_arithmetic: bool = False
    """Whether the plan has let it compute in fp16. An INT8 layer then reads and writes fp16."""
    work: Work = field(default_factory=Work)


@dataclass(frozen=True)
class Compiled:
    log: str = ""
    layers: tuple[Layer, ...] = ()
    estimate: Estimate | None = None
    rules: tuple[str, ...] = ()
    """The compiler's own rules that changed the graph, which a plan may turn off."""
    memory: int | None = None
    """The bytes that it sets aside for tensors at run time, where it says."""


class BuildError(PortError):
    """A stage was refused, or its compiler crashed or hung. `rules` are the compiler's own that may be to blame.

    `nodes` has those that the compiler's own output blames, by their index in the stage, each with its reason.
    `crashed_in` is the compiler's rule that the error itself names, and `cures` are the rewrites known to avoid that.
    """

    def __init__(
        self,
        message: str,
        log: str = "",
        *,
        hung: bool = False,
        rules: Sequence[str] = (),
        nodes: Mapping[int, str] | None = None,
        crashed_in: str | None = None,
        cures: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.log, self.hung, self.rules, self.nodes = log, hung, tuple(rules), dict(nodes or {})
        self.crashed_in, self.cures = crashed_in, tuple(cures)


class Build(Runner, Protocol):
    """One stage, with its files in `folder`. `close` ends its process, and a later `run` starts another."""

    stage: Stage
    folder: Path

    def compile(self, seconds: float) -> Compiled: ...


class Support(Protocol):
    """What a target takes. It is known without the compiler."""

    name: str
    device: Device
    has_fp16: bool
    has_float32: bool
    """Whether single nodes of a stage can compute in float32."""
    has_open_axes: bool
    """Whether one stage takes inputs of any length."""
    has_onnxruntime: bool
    """Whether the device can run a CPU stage. Where it cannot, CPU nodes become programs of built-in operators."""
    has_int8_weights: bool
    """Whether a product can have INT8 weights with no calibration, since the engine rounds its input as it runs."""
    rounding_rules: Sequence[str]
    """The compiler's rules that round weights to fp16, if a plan can turn those off."""
    has_plugins: bool
    """Whether a custom operator can also be built into a stage, as a plugin of the device's runtime."""
    latency: LatencyModel | None
    """None where no time can be predicted."""
    int8: Scheme
    needed_rules: Sequence[str]
    """Rewrites into what the target supports, in the order in which they apply."""
    speed_rules: Sequence[str]
    """Rewrites that are kept only where the compiler's layer table shows that they pay."""

    def refusal(self, node: ir.Node) -> str | None:
        """Why this node cannot be in one of the target's stages, if it cannot."""

    def slow(self, node: ir.Node) -> bool:
        """Whether this node is likely to take needless time, such as on the CPU. Only a build can tell for sure."""

    def forecast_work(self, nodes: Sequence[ir.Node], dtype: str) -> list[Work]:
        """What a stage of these nodes is likely to take, layer by layer, in "fp16" or "int8"."""


class Target(Support, Protocol):
    engine: str
    """What runs the stages on this machine, and so what a verdict rests on."""
    tools: Mapping[str, str]

    def stage(self, part: ir.Model, settings: Settings, folder: Path) -> Build:
        """Write `part`, which may be changed, to `folder` in the form that the compiler takes."""


class RoundingErrors(Protocol):
    """The error that fp16 arithmetic adds at each node of a stage. Both calls return the stage's outputs."""

    def measure(self, inputs: Mapping[str, Array], sample: int, nodes: Collection[str]) -> Tensors:
        """Run in float32, and keep the errors of these nodes under the sample's number. This may be slow."""

    def replay(self, inputs: Mapping[str, Array], sample: int, nodes: Collection[str]) -> Tensors:
        """Run in float32 on this machine, with the kept errors of these nodes added."""

    def close(self) -> None: ...


class Fp16Kernels(Protocol):
    """The code that a device runs for the nodes in fp16 arithmetic, which this machine may have to emulate."""

    engine: str

    def estimate_seconds(self, macs: int, builds: Sequence[Build]) -> float:
        """The processor time of one call."""

    def inner_gain(self, node: ir.Node) -> float:
        """How many times as large as its operands and results the values inside the node's fp16 kernel can be."""

    def open(self, build: Build) -> Runner: ...

    def rounding_errors(self, build: Build) -> RoundingErrors: ...


@runtime_checkable
class HasDynamicFiles(Protocol):
    """A target on which one compiled file may hold a stage for a list of shapes."""

    has_dynamic_files: bool

    def stage_dynamic(self, merged: onnx.ModelProto, stages: Sequence[Stage], folder: Path) -> Build:
        """`merged` is the sources of `stages` as one graph with dynamic axes."""


@runtime_checkable
class HasFp16Kernels(Protocol):
    """A target on which fp16 arithmetic is a choice."""

    def open_fp16_kernels(self) -> AbstractContextManager[Fp16Kernels]: ...
