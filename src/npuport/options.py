"""The options of a conversion, declared once. `npuport.convert`, its command and npuport.toml all take these.

This imports nothing that is slow, so that a compiler can start while the rest is imported.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npuport.errors import InputError

if TYPE_CHECKING:
    from npuport.operators.registry import Operator

Given = str | Path | Sequence[Any]
"""Samples: a folder, a file, a list of arrays by input name, or for a text model a list of texts."""
Shapes = Mapping[str, Sequence[int | Sequence[int]]]


class _Default(str):
    """A default that can be told from the same value given by the caller."""


@dataclass(frozen=True)
class Request:
    """What the user says of the model and its inputs."""

    model: str | Path | object  # a file, "hf:owner/name[/file]", "package.module:callable", or a live torch module
    samples: Given | None = None
    shapes: Shapes = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    task: str | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False
    labels: str | Path | None = None
    head: str | None = None
    imgsz: int | Sequence[int] | None = None  # one side, or height and width
    annotations: str | Path | None = None  # the samples' true boxes, classes or transcripts
    tokens: str | Path | None = None
    front_end: str | None = None
    lengths: Sequence[float] | None = None  # of the buckets: seconds of audio, tokens of text, or pixels of a line
    language: str | None = None
    vocoder: str | Path | None = None
    exact: bool = False  # turns off a recipe's approximations
    trust_code: bool = False  # allows unpickling, and code from a hub repository
    translations: Mapping[Any, Any] | None = None  # PyTorch operator -> onnxscript function
    input: str | None = None  # "uint8" makes the bundle take NHWC pixels
    operators: Sequence["Operator"] = ()  # no option: the packages that `op` names, once they are built
    _: KW_ONLY
    recognizer: str | Path | None = None  # for OCR, where the model is the detector
    classifier: str | Path | None = None  # for OCR: tells whether a line is upside down
    decoder: str | None = None  # where a cached decoder runs: "cpu" or "accelerator"
    max_tokens: int | None = None  # that a decoder can write
    planned_decoder: str | None = None  # no option: where the plan that is replayed has the decoder

    @property
    def image_sides(self) -> Sequence[int]:
        return (self.imgsz,) if isinstance(self.imgsz, int) else self.imgsz or ()


@dataclass(frozen=True)
class ConvertOptions(Request):
    """The docstring of `npuport.convert` describes each."""

    _: KW_ONLY
    target: str
    output: str | Path
    outputs: Sequence[str] | None = None
    state: Mapping[str, str] | None = None
    precision: str = _Default("fp16")
    fp16: Sequence[str] = ()
    int8: Sequence[str] = ()
    fp16_arithmetic: bool | None = None
    cpu: Sequence[str] = ()
    allow_cpu: bool = False
    op: Sequence[str | Path] = ()
    op_device: str = "cpu"
    plan: str | Path | None = None
    time_budget: float = 1800.0
    min_cosine: float | None = None
    max_nrmse: float | None = None
    min_equal: float | None = None
    toolkit: str | None = None
    toolkit_python: str | Path | None = None
    keeps_scales: bool = False  # no option: a statically quantized model stays in INT8, unless fp16 is asked for
    repairs_plan: bool = False  # no option: for a plan that `export` has changed, in which the compiler may meet faults

    def __post_init__(self) -> None:
        asks_for_fp16 = self.precision == "fp16" and not isinstance(self.precision, _Default)
        object.__setattr__(self, "keeps_scales", self.keeps_scales or not asks_for_fp16)
        object.__setattr__(self, "precision", str(self.precision) or "fp16")
        for name in ("outputs", "fp16", "int8", "cpu", "op"):  # One item may stand for a list.
            given = getattr(self, name) or ()
            object.__setattr__(self, name, (given,) if isinstance(given, str | Path) else tuple(given))
        for name in ("shapes", "constants"):
            object.__setattr__(self, name, getattr(self, name) or {})
        object.__setattr__(self, "outputs", tuple(dict.fromkeys(self.outputs or ())) or None)
        if not self.time_budget > 0:
            raise InputError(f"The time budget must be a number of seconds above 0, not {self.time_budget}.")
        if self.plan and (self.cpu or self.outputs):
            raise InputError(
                "A plan already says where nodes run and where the model ends. Leave out --cpu and --outputs."
            )
        if (self.fp16 or self.int8) and (self.plan or self.precision == "fp16"):
            raise InputError("--fp16 and --int8 steer the search of --precision int8 or auto, and go without --plan.")
        if self.fp16_arithmetic is not None and self.plan:
            raise InputError("--fp16-arithmetic and --no-fp16-arithmetic steer a search, and go without --plan.")
        if self.op_device != "cpu" and not self.op:
            raise InputError("--op-device says where the operators of --op run, and there are none.")

    @property
    def destination(self) -> Path:
        return Path(self.output).expanduser()
