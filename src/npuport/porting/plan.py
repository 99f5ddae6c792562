"""A plan: every choice that turns a graph into stages. plan.json holds the plans that won."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError, model_validator

from npuport.bundle.manifest import OpenShape, Padding, Precision, Record
from npuport.errors import InputError, describe_invalid
from npuport.graph.precision.int8.record import Quantisation
from npuport.text import read_text

PLAN = "plan.json"
FORMAT_VERSION = 1

Extreme = Literal["loud", "silent"]


class Rewrite(Record):
    rule: str
    nodes: tuple[str, ...]
    arguments: tuple[str | tuple[int, ...], ...] = ()
    """For an adjustment, what was measured for each node."""


RepairKind = Literal[
    "rewrite", "cpu", "speed", "float32", "disabled_rule", "exposed", "cut", "int8", "fp16_arithmetic", "other"
]
RepairKey = tuple[RepairKind, str | tuple[str, ...]]


class Repair(Record):
    """A change of a plan. `action` and `reason` are for people, and code reads only the other fields."""

    action: str
    reason: str
    nodes: tuple[str, ...] = ()
    kind: RepairKind
    subject: str | None = None
    """The rule, tensor or node that it is about."""

    @property
    def key(self) -> RepairKey:
        return self.kind, self.subject or self.nodes

    @model_validator(mode="before")
    @classmethod
    def _derive_kind(cls, fields: Any) -> Any:
        """A plan of an earlier release has only the words. These are that release's, and never change."""
        if not isinstance(fields, dict) or fields.get("kind"):
            return fields
        action, reason = str(fields.get("action")), fields.get("reason")
        found = {
            "speed": reason == "the NPU would hand them back and forth, and they multiply nothing",
            "int8": "8 bits" in action,
            "rewrite": action.startswith("Rewrote"),
        }
        return fields | {"kind": next(filter(found.get, found), "other")}


class Plan(Record):
    """Rewrites apply in order. The other fields name nodes and tensors of the rewritten graph."""

    rewrites: tuple[Rewrite, ...] = ()
    cpu: tuple[str, ...] = ()
    exposed: tuple[str, ...] = ()
    """Tensors that their stage must return, so that the compiler cannot fuse across them."""
    cuts: tuple[str, ...] = ()
    """Nodes that start a new stage."""
    full_precision: tuple[str, ...] = ()
    """Nodes whose weights and arithmetic must stay in float32, on a target that has it."""
    fp16_arithmetic: tuple[str, ...] = ()
    """Nodes that compute in fp16 on such a target."""
    disabled_rules: tuple[str, ...] = ()
    beyond_fp16: tuple[Extreme, ...] = ()
    """The probes whose values fp16 cannot hold on a device, and that no cheap repair cures. The envelope ends there."""
    pixels: tuple[str, ...] = ()
    """The uint8 NHWC image inputs that an engine takes as they are."""
    built_in_tail: bool = False
    """Whether a CPU part that is the only one, and the last, runs in npuport's own runtime and not in ONNX Runtime."""
    int8: Quantisation | None = None
    int8_weights: bool = False
    """Whether matrices are in INT8 with no calibration, where the engine can round their inputs as it runs."""
    repairs: tuple[Repair, ...] = ()

    def adding(self, repair: Repair | None = None, **more: Any) -> "Plan":
        """This plan with more entries in some of its fields."""
        if repair:
            more["repairs"] = [repair]
        return self.model_copy(update={field: (*getattr(self, field), *entries) for field, entries in more.items()})


class BucketPlan(Record):
    shapes: dict[str, OpenShape]
    plan: Plan
    nodes_before: int
    nodes_after: int
    preparation: tuple[str, ...] = ()


class GraphPlan(Record):
    constants: dict[str, Any] = {}
    outputs: tuple[str, ...] | None = None
    state: dict[str, str] = {}
    standard: bool = False
    """Whether quantized operators and ONNX Runtime's own were written as standard operators on floats."""
    padding: Padding | None = None
    """Where a few buckets were chosen for samples of many lengths."""
    buckets: tuple[BucketPlan, ...]


class PlanFile(Record):
    format_version: Literal[1] = 1
    target: str
    precision: Precision
    graphs: dict[str, GraphPlan]
    operators: tuple[str, ...] = ()
    """The custom operators that were bound before the plans were made."""
    decoder: str | None = "cpu"
    """Where a cached decoder runs, if that was chosen. A plan of an earlier release has it on the CPU."""


def read_plan(path: str | Path) -> PlanFile:
    """Read a plan.json, or the one in a bundle's folder."""
    path = Path(path, PLAN) if Path(path).is_dir() else Path(path)
    try:
        return PlanFile.model_validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(
            f"{path} is not a plan of format version {FORMAT_VERSION}: {describe_invalid(error)}."
        ) from None
