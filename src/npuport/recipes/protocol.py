"""What a recipe and a task declare."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from npuport.bundle.manifest import Precision
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError
from npuport.options import Request
from npuport.parity.record import ObjectErrors, TaskParity
from npuport.porting.spec import ModelSpec
from npuport.recipes.images import TaskSamples
from npuport.runtime.model import Model
from npuport.sources.files import ModelFiles
from npuport.targets.protocol import Support

_FLAGS = {"shapes": "shape", "constants": "set"}
# These have a use for some families only.
FAMILY_OPTIONS = (
    "mean",
    "std",
    "bgr",
    "input",
    "labels",
    "head",
    "imgsz",
    "annotations",
    "shapes",
    "constants",
    "tokens",
    "front_end",
    "lengths",
    "language",
    "vocoder",
    "recognizer",
    "classifier",
    "decoder",
    "max_tokens",
)


@dataclass(frozen=True)
class Recipe:
    """Knows a model family: how to cut it into graphs, and what samples each needs."""

    task: str
    """The value of --task that asks for it, and the kind of its bundles' task."""
    family: str
    """For messages, such as "a Whisper model"."""
    options: Collection[str]
    """Those of FAMILY_OPTIONS that it takes."""
    recognises: Callable[[Request, ModelFiles | None], bool]
    """It must be quick, and must not import torch."""
    build_spec: Callable[[Request, ModelFiles | None, Support, Precision, Path], ModelSpec]
    judge_bundle: Callable[[Request, ModelFiles | None, Model, Path], tuple[TaskParity, str]] | None = None
    """For `verify`: the task's gate on the request's samples, and what its reference is."""
    takes_others: bool = False
    """Whether --task may ask for it on a model that it does not recognise."""
    advise: Callable[[ModelFiles | None], str | None] | None = None
    """For a model that is converted without it: what the user should know, if it is of this family."""
    stored_original: str | None = None
    """A file in its bundles from which `judge_bundle` gets the original, if they hold that."""


Judge = Callable[[TaskSamples, Model], TaskParity]


@dataclass(frozen=True)
class TaskSetup:
    task: TaskSpec
    """With the settings of its decoder."""
    outputs: Sequence[str] = ()
    """The outputs that it decodes by name."""
    warnings: Sequence[str] = ()
    judge: Judge | None = None
    """In the place of the task's own, such as with the user's annotations."""
    decodes_on_cpu: bool = False
    """Whether the accelerated stage ends before the graph's decoding tail."""
    object_errors: ObjectErrors | None = None


@dataclass(frozen=True)
class Task:
    """What the outputs of an image model mean."""

    name: str
    set_up: Callable[[Request, TaskSamples, Path], TaskSetup]
    judge: Judge
    """The task's metric, and the worst examples drawn for the report."""
    guess_options: Callable[[Request, TaskSamples, Path], Request | None] | None = None
    """Options with which the samples must be prepared again, if the outputs show any."""


def refuse_options(request: Request, taken: Collection[str], family: str, advice: str = "") -> None:
    for name in FAMILY_OPTIONS:
        if name not in taken and getattr(request, name):
            flag = _FLAGS.get(name, name.replace("_", "-"))
            raise InputError(f"--{flag} has no use with {family}. {advice}".strip())
