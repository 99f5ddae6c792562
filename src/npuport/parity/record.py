"""The schema of parity.json."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from pydantic import model_validator

from npuport.arrays import Array, Shape, Tensors
from npuport.bundle.folder import Bundle
from npuport.bundle.manifest import Precision, Record
from npuport.parity.gate import Comparison, Verdict
from npuport.parity.limits import Limits
from npuport.parity.tail import Tail

PARITY = "parity.json"

ObjectErrors = Callable[[Mapping[str, Shape], Tensors, Tensors], Array]
"""A task's error for each object, from the input shapes, the original's outputs and a converted model's.

These errors add up as squares do. A mean of 1 is the most that the INT8 search accepts.
"""


class Evidence(Record):
    """What a verdict rests on."""

    synthetic: bool
    samples: int
    held_out: int
    """How many of the samples no search has used."""
    engine: str
    """What ran, in the target's words."""
    reference: str
    """What it was compared with."""
    framework: Literal["pytorch", "onnxruntime"]
    """What has run that reference."""

    @model_validator(mode="before")
    @classmethod
    def _derive_framework(cls, fields: Any) -> Any:
        """A record of an earlier release has only the words."""
        if not isinstance(fields, dict) or "framework" in fields:
            return fields
        return fields | {"framework": "pytorch" if "PyTorch" in str(fields.get("reference")) else "onnxruntime"}


class ArmParity(Record):
    """The check of a graph's fp16 arithmetic, which x86 lacks. An emulator runs only some of the samples."""

    engine: str
    comparison: Comparison
    held_out: int
    """How many of these samples had no say in the choice of the fp16 layers."""
    drift: Comparison | None = None


class GraphParity(Record):
    comparison: Comparison
    held_out: Comparison | None = None
    """On the samples alone that the search did not use, where there was a search."""
    drift: Comparison | None = None
    limits: Limits | None = None
    """The graphs of one bundle may differ in precision."""
    arm: ArmParity | None = None
    tail: Tail | None = None
    """Of INT8 layers: how their error varies between groups of inputs."""

    @property
    def further_checks(self) -> list[Comparison]:
        on_arm = (self.arm.comparison, self.arm.drift) if self.arm else ()
        return [each for each in (self.held_out, self.drift, *on_arm) if each]


class Metric(Record):
    name: str
    value: float
    original: float | None = None
    """The same measure of the original model, where it has one."""
    limit: float | None = None
    """None for a figure that is only reported."""
    passed: bool = True


class Example(Record):
    """One sample as the original and the converted model see it: text, or JPEG images in base64."""

    sample: str
    caption: str
    kind: Literal["text", "jpeg"]
    original: str
    ported: str


class TaskParity(Record):
    """The whole pipeline against the whole original, by the task's own measure."""

    samples: int
    metrics: tuple[Metric, ...]
    approximations: tuple[str, ...] = ()
    worst: tuple[Example, ...] = ()
    unproven: str | None = None
    """Why this does not show that the task's answers are right, if it does not."""

    @classmethod
    def not_run(cls, reason: str) -> "TaskParity":
        return cls(samples=0, metrics=(), unproven=reason)

    @property
    def problems(self) -> list[str]:
        failed = (metric for metric in self.metrics if not metric.passed)
        return [f"{metric.name} is {metric.value:.4g}, and its limit is {metric.limit:.4g}" for metric in failed]

    @property
    def passed(self) -> bool:
        return not self.problems


class Parity(Record):
    verdict: Verdict
    passed: bool
    """True for an unproven verdict too: no check has failed."""
    precision: Precision
    limits: Limits
    evidence: Evidence
    graphs: dict[str, GraphParity]
    task: TaskParity | None = None
    warnings: tuple[str, ...] = ()
    headlines: tuple[str, ...] = ()
    """Those of the warnings that belong at the top of a summary."""

    @classmethod
    def of(
        cls,
        *,
        precision: Precision,
        limits: Limits,
        evidence: Evidence,
        graphs: Mapping[str, GraphParity],
        task: TaskParity | None = None,
        warnings: Iterable[str] = (),
        headlines: Sequence[str] = (),
    ) -> "Parity":
        """The record whose verdict is the worst of its graphs'. Drift can fail a graph, but not leave it unproven."""
        verdicts = {graph.comparison.verdict for graph in graphs.values()}
        verdicts |= {"unproven"} if task and task.unproven else set()
        further = (each for graph in graphs.values() for each in graph.further_checks)
        failed = "fail" in verdicts or not all(each.passed for each in further) or bool(task and task.problems)
        return cls(
            verdict="fail" if failed else "pass" if verdicts == {"pass"} else "unproven",
            passed=not failed,
            precision=precision,
            limits=limits,
            evidence=evidence,
            graphs=dict(graphs),
            task=task,
            warnings=(*headlines, *warnings),
            headlines=tuple(headlines),
        )


def read_parity(bundle: Bundle) -> Parity:
    return Parity.model_validate_json(bundle.file(PARITY).read_bytes())
