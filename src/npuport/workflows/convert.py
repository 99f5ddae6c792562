"""`npuport.convert`: checks the options, and starts the compiler while the rest is imported."""

import contextlib
import dataclasses
import functools
import inspect
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec

from npuport import isolation, targets
from npuport.bundle.manifest import Manifest
from npuport.options import ConvertOptions
from npuport.targets.isolated_onnx import WORKER

if TYPE_CHECKING:
    from npuport.parity.record import Parity
    from npuport.porting.plan import PlanFile

_INTERNAL = ("operators", "keeps_scales", "repairs_plan", "planned_decoder")
Arguments = ParamSpec("Arguments")


@dataclasses.dataclass(frozen=True)
class Conversion:
    """A published bundle, and the records in it."""

    path: Path
    manifest: Manifest
    parity: "Parity"
    plan: "PlanFile"


def _take_fields_of(
    options: Callable[Arguments, ConvertOptions],
) -> Callable[[Callable[[ConvertOptions], Conversion]], Callable[Arguments, Conversion]]:
    """Give a function of the options their fields as its arguments: the model, and then the others by name."""
    model, *others = (each for each in inspect.signature(options).parameters.values() if each.name not in _INTERNAL)
    made = {each.name for each in dataclasses.fields(ConvertOptions) if callable(each.default_factory)}
    named = (
        each.replace(kind=each.KEYWORD_ONLY, default=None if each.name in made else each.default) for each in others
    )
    signature = inspect.Signature([model, *named], return_annotation=Conversion)

    def decorate(function: Callable[[ConvertOptions], Conversion]) -> Callable[Arguments, Conversion]:
        @functools.wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Conversion:
            signature.bind(*args, **kwargs)
            return function(options(*args, **kwargs))

        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in signature.parameters.values()}
        return call

    return decorate


@_take_fields_of(ConvertOptions)
def convert(options: ConvertOptions) -> Conversion:
    """Convert a model, compare it with the original, and publish it as a bundle if it passes the gate.

    Args:
        model: A file, `hf:owner/name[@revision][/file]`, `package.module:callable`, a `torch.nn.Module` or an
            `ExportedProgram`.
        samples: Real inputs: a folder, a file, a list of `{input name: array}`, or a list of texts. Without them the
            samples are synthetic, which is weak evidence.
        shapes: The sizes of dynamic axes, such as `{"x": (1, 3, 32, (160, 320))}`. The default is the samples' shapes.
        constants: Inputs to build in, such as `{"sr": 16000}`.
        task: What runs around the model, such as `"detect"`. By default the model's config or metadata decides.
        mean: What is subtracted from 0..255 pixels, in the model's channel order.
        std: What the pixels are then divided by.
        bgr: Whether the model takes blue first.
        labels: A file of class names, one a line, or a data.yaml.
        head: How a detector's outputs are decoded, such as `"yolox"`.
        imgsz: The side of the image, or its height and width, if those axes are dynamic.
        annotations: A file with the samples' true boxes, classes or transcripts.
        tokens: The tokens of a speech model, or the dictionary for OCR.
        front_end: What a CTC model takes, such as `"logmel:bins=40"`.
        lengths: The lengths of the buckets: seconds of audio, tokens of text, or pixels of a line.
        language: The language of the sample recordings.
        vocoder: The Vocos vocoder for F5-TTS.
        exact: Whether to turn off a recipe's approximations.
        trust_code: Whether to allow unpickling, and code from a hub repository.
        translations: For each PyTorch operator that has no ONNX form, an onnxscript function.
        input: With `"uint8"`, the bundle takes RGB pixels in NHWC order.
        recognizer: For OCR, the network that reads lines. `model` is then the detector.
        classifier: For OCR, the network that tells whether a line is upside down.
        decoder: Where a cached decoder runs: `"cpu"` or `"accelerator"`.
        max_tokens: The most tokens that a decoder can generate.
        target: `"ncnn"`, or a Rockchip chip such as `"rk3588"`.
        output: The folder to publish.
        outputs: Tensors at which the model ends. A PyTorch model is then compared with its ONNX export.
        state: For each input that is carried from step to step, the output that feeds it. By default it is found from
            names and shapes, and `{}` means none.
        precision: `"fp16"`, `"int8"` or `"auto"`. Unless it is given, a statically quantized model keeps its scales.
        fp16: Names, patterns or operator types of layers to keep out of INT8.
        int8: Those of layers to keep in INT8.
        fp16_arithmetic: For ncnn, whether to compute in fp16 where the ARM kernels pass. The default is yes with
            `"auto"`.
        cpu: Names, patterns or operator types of nodes to keep on the CPU.
        allow_cpu: Whether to accept a bundle with less than half of its work accelerated, or one that needs ONNX
            Runtime on a chip that has none.
        op: The packages of custom operators.
        op_device: Where the NPU's runtime computes them: `"cpu"` or `"gpu"`.
        plan: A bundle's plan.json, to replay with one build for each stage, no search and the same gate.
        time_budget: The seconds for building and searching.
        min_cosine: The lowest cosine that passes. The bundle records a looser gate.
        max_nrmse: The highest NRMSE that passes.
        min_equal: The lowest share of equal values that passes in an integer output.
        toolkit: The release of rknn-toolkit2 to install and use.
        toolkit_python: An interpreter of yours that already has rknn-toolkit2.

    Returns:
        The bundle's `path`, and its `manifest`, `parity` and `plan`.

    Raises:
        PortError: The model cannot be converted. The evidence is in the folder `output` + ".failed".
        InputError: An argument or a file is wrong.
        MissingError: This machine lacks the compiler, an extra, or disk space.
    """
    return convert_with(options)


def convert_with(options: ConvertOptions) -> Conversion:
    targets.check_target(options.target, options.precision)
    targets.backend_of(options.target).check_options(options)
    with contextlib.ExitStack() as stack:
        stack.enter_context(targets.warm_up(options.target, options.toolkit, options.toolkit_python))
        # This server's folder goes when npuport does, however it ends.
        scratch = Path(tempfile.mkdtemp(dir=stack.enter_context(isolation.server(WORKER)).folder))
        from npuport.operators.registry import build_operators
        from npuport.workflows.conversion import run_conversion

        operators = stack.enter_context(build_operators(options.op, options.op_device, scratch))
        records = run_conversion(dataclasses.replace(options, operators=operators), scratch)
        return Conversion(options.destination, *records)
