"""What the porting loop needs of a target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import onnx_ir as ir

from npuport.arrays import Runner
from npuport.bundle.manifest import Device, Estimate, Stage
from npuport.errors import PortError
from npuport.graph.int8.units import Scheme


@dataclass(frozen=True)
class Settings:
    """The part of a plan that a compiler sees."""

    disabled_rules: tuple[str, ...] = ()
    full_precision: tuple[str, ...] = ()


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
    """

    def __init__(
        self,
        message: str,
        log: str = "",
        *,
        hung: bool = False,
        rules: Sequence[str] = (),
        nodes: Mapping[int, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.log, self.hung, self.rules, self.nodes = log, hung, tuple(rules), dict(nodes or {})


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
    int8: Scheme
    needed_rules: Sequence[str]
    """Rewrites into what the target supports, in the order in which they apply."""
    speed_rules: Sequence[str]
    """Rewrites that are kept only where the compiler's layer table shows that they pay."""

    def refusal(self, node: ir.Node) -> str | None:
        """Why this node cannot be in one of the target's stages, if it cannot."""

    def slow(self, node: ir.Node) -> bool:
        """Whether the compiler is likely to hand this node to the CPU. Only a build can tell for sure."""


class Target(Support, Protocol):
    engine: str
    """What runs the stages on this machine, and so what a verdict rests on."""
    tools: Mapping[str, str]

    def stage(self, part: ir.Model, settings: Settings, folder: Path) -> Build:
        """Write `part`, which may be changed, to `folder` in the form that the compiler takes."""
