"""What a conversion is to build: one graph for a plain model, or the several that a recipe cuts it into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from npuport.bundle.manifest import Precision
from npuport.bundle.task import TaskSpec
from npuport.options import Shapes
from npuport.parity.record import ObjectErrors, TaskParity
from npuport.runtime.model import Model
from npuport.sources import Source

MAIN = "main"


@dataclass(frozen=True)
class GraphSpec:
    source: Source
    """Its `eager` runner is the reference, or else its ONNX file."""
    shapes: Shapes = field(default_factory=dict)
    state: Mapping[str, str] | None = field(default_factory=dict)
    """None finds the carried state by names and shapes."""
    cpu: Sequence[str] = ()
    """Patterns of the nodes that stay on the CPU."""
    cpu_file: Path | None = None
    """The whole graph is this one CPU stage, as it is and with its dynamic shapes."""
    precision: Precision | None = None
    """Where it is not the conversion's."""
    int8_weights: bool = False
    """Its matrices go into INT8 with no calibration, and it is judged by the INT8 gate."""
    exact_weights: bool = False
    """Its weights stay in float32 if the target can do that, because the task amplifies their rounding."""
    calls: float = 1
    """How often a typical use of the bundle runs this graph."""
    pads: bool = True
    """False where a task fills the buckets itself, so that nothing tries zeros."""
    resizes: bool = True
    """False where a sample that is cut or repeated to other shapes would be no valid input."""
    keep_original: bool = False
    """The ONNX file is the whole original, against which `verify` can run new samples.

    Only such a graph takes the user's own inputs, and gets an envelope.
    """
    outputs: Sequence[str] | None = None
    """The tensors at which the model ends, if not its own outputs."""
    pixels: Sequence[str] = ()
    """The uint8 NHWC image inputs that the accelerated stage must take as they are."""
    decodes_on_cpu: bool = False
    """Whether the accelerated stage ends before the graph's decoding tail."""
    object_errors: ObjectErrors | None = None


@dataclass(frozen=True)
class ModelSpec:
    name: str
    graphs: Mapping[str, GraphSpec]
    task: TaskSpec | None = None
    assets: Mapping[str, Path] = field(default_factory=dict)
    """Files that the task reads on the device, by their paths in the bundle."""
    judge: Callable[[Model], TaskParity] | None = None
    """The task's own gate, on the whole pipeline."""
    fallback: "Callable[[], ModelSpec] | None" = None
    """The same with fewer approximations, for when a gate fails."""
    warnings: Sequence[str] = ()
    reference: str | None = None
    """What the graphs are compared with, where that is not the user's own model."""
    headlines: Sequence[str] = ()
    """Warnings that belong at the top of a summary."""
    framework: Literal["pytorch", "onnxruntime"] = "pytorch"
    """What runs the graphs' `eager` references."""
    task_outputs: Sequence[str] = ()
    """The outputs that the task decodes by name."""
    judge_used: Callable[[Model], TaskParity] | None = None
    """The task's gate without the samples that are held out."""
    decoder: str | None = None
    """Where its cached decoder runs, if it has one."""
    revision: str | None = None
    """The commit of the model's repository on the hub."""


def not_judged(reason: str) -> Callable[[Model], TaskParity]:
    """The judge of a task whose gate cannot run. It leaves the verdict unproven."""
    return lambda _: TaskParity.not_run(reason)
