"""npuport convert"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from npuport.cli import options
from npuport.errors import PortError

Texts = list[str] | None


def command(
    model: Annotated[str, typer.Argument(help="A file, hf:owner/name[@revision][/file], or package.module:callable.")],
    target: Annotated[
        str, Option(help="ncnn, rk3588, rk3576, rk3568, rk3566, rk3562, rv1126b, rv1106(b) or rv1103(b).")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="BUNDLE", help="The folder to publish.")],
    samples: options.Samples = None,
    shape: options.Shape = None,
    constant: options.Set = None,
    outputs: Annotated[Texts, Option(metavar="TENSOR,...", help="End the model at these tensors.")] = None,
    state: Annotated[
        Texts, Option(metavar="INPUT=OUTPUT", help="State that is carried from step to step, or 'none'.")
    ] = None,
    precision: Annotated[
        str,
        Option(
            help="fp16, int8, or auto for the fastest mix that passes. The default is fp16, but a statically quantized "
            "model keeps its INT8 scales.",
            show_default=False,
        ),
    ] = "",
    fp16: Annotated[Texts, Option(metavar="PATTERN", help="Keep these layers, or this operator, out of INT8.")] = None,
    int8: Annotated[Texts, Option(metavar="PATTERN", help="Keep these layers, or this operator, in INT8.")] = None,
    fp16_arithmetic: Annotated[
        bool | None,
        Option(
            "--fp16-arithmetic/--no-fp16-arithmetic",
            help="For ncnn: compute in fp16 where the ARM kernels pass the gate. The default is yes with auto.",
        ),
    ] = None,
    task: Annotated[
        str | None, Option(help="What runs around the model: classify, detect, pose, obb, segment or ctc.")
    ] = None,
    mean: Annotated[str | None, Option(metavar="R,G,B", help="Subtracted from 0..255 pixels.")] = None,
    std: Annotated[str | None, Option(metavar="R,G,B", help="What the pixels are then divided by.")] = None,
    bgr: Annotated[bool, Option("--bgr", help="The model takes blue first.")] = False,
    input: Annotated[
        str | None, Option(metavar="uint8", help="Make the bundle take RGB pixels, and scale them inside the model.")
    ] = None,
    labels: Annotated[Path | None, Option(metavar="FILE", help="Class names, one a line, or a data.yaml.")] = None,
    head: Annotated[str | None, Option(help="How a detector's outputs are decoded, such as yolox or detr.")] = None,
    imgsz: Annotated[str | None, Option(metavar="SIDE|H,W", help="The picture size that the model takes.")] = None,
    annotations: Annotated[
        Path | None, Option(metavar="FILE", help="The samples' true boxes, classes or transcripts.")
    ] = None,
    tokens: Annotated[Path | None, Option(metavar="FILE", help="A speech model's tokens, one a line.")] = None,
    front_end: Annotated[str | None, Option(help="What a CTC model takes: waveform, logmel or mfcc.")] = None,
    lengths: Annotated[str | None, Option(metavar="SECONDS,...", help="A speech model's bucket lengths.")] = None,
    language: Annotated[str | None, Option(help="The language of the sample recordings.")] = None,
    vocoder: Annotated[str | None, Option(metavar="MODEL", help="The vocoder for F5-TTS.")] = None,
    recognizer: Annotated[str | None, Option(metavar="MODEL", help="For OCR: the network that reads lines.")] = None,
    classifier: Annotated[str | None, Option(metavar="MODEL", help="For OCR: the one that turns them upright.")] = None,
    decoder: Annotated[str | None, Option(metavar="cpu|accelerator", help="Where a cached decoder runs.")] = None,
    max_tokens: Annotated[int | None, Option(metavar="N", help="The most tokens that a decoder can write.")] = None,
    exact: Annotated[bool, Option("--exact", help="Turn off approximations, such as an 8-bit decoder.")] = False,
    cpu: Annotated[
        Texts, Option(metavar="PATTERN", help="Keep these nodes, or this operator type, on the CPU.")
    ] = None,
    allow_cpu: Annotated[
        bool,
        Option("--allow-cpu", help="Accept a bundle that runs mostly on the CPU, or needs ONNX Runtime on rv110x."),
    ] = False,
    op: Annotated[Texts, Option(metavar="PACKAGE", help="A custom operator's folder, or ArgMax or GridSample.")] = None,
    op_device: Annotated[str, Option(help="Where the NPU's runtime computes them: cpu or gpu.")] = "cpu",
    plan: Annotated[Path | None, Option(metavar="FILE", help="Replay a bundle's plan.json, with no search.")] = None,
    time_budget: Annotated[float, Option(metavar="SECONDS", help="How long to build and search.")] = 1800,
    min_cosine: Annotated[float | None, Option(help="Change the gate. The bundle records it.")] = None,
    max_nrmse: Annotated[float | None, Option(help="Change the gate. The bundle records it.")] = None,
    min_equal: Annotated[float | None, Option(help="Change the gate for integer outputs, from 0 to 1.")] = None,
    toolkit: options.Toolkit = None,
    toolkit_python: options.ToolkitPython = None,
    trust_code: options.TrustCode = False,
    as_json: options.Json = False,
) -> None:
    """Port a model, prove that it gives the same answers, and publish it as a bundle."""
    given = dict(locals())
    from npuport.workflows.convert import convert

    # An argument that is not listed here is the option of the same name, as it is.
    parsed: dict[str, Any] = {
        "shapes": options.shapes(given.pop("shape")),
        "constants": options.pairs("--set", given.pop("constant")),
        "outputs": [name for text in outputs or () for name in text.split(",")],
        "state": {} if state == ["none"] else options.pairs("--state", state) or None,
        "imgsz": [round(side) for side in options.numbers("--imgsz", imgsz) or ()] or None,
        **{name: options.numbers(f"--{name}", given[name]) for name in ("mean", "std", "lengths")},
    }
    del given["as_json"]
    try:
        done = convert(**given | parsed)
    except PortError as error:
        if as_json:
            print(json.dumps({"verdict": "fail", "passed": False, "error": str(error)}))
        raise
    from npuport.report.terminal import bundle_fields, bundle_lines, show

    records = done.manifest, done.parity, done.plan
    if as_json:
        print(json.dumps({"bundle": str(done.path), **bundle_fields(*records)}))
    else:
        show([*bundle_lines(*records), f"Published {done.path}"])
