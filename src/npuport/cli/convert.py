"""npuport convert"""

import functools
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from npuport.cli import options, progress
from npuport.errors import PortError

Texts = list[str] | None


def _topic(name: str) -> Any:
    return functools.partial(typer.Option, rich_help_panel=name)


_graph, _precision, _task = _topic("The graph"), _topic("Precision"), _topic("The task")
_images, _sequences = _topic("Images"), _topic("Speech and text")
_placement, _gate = _topic("Where nodes run"), _topic("The search and the gate")


def command(
    model: Annotated[str, typer.Argument(help="A file, hf:owner/name[@revision][/file], or package.module:callable.")],
    target: Annotated[
        str, typer.Option(help="ncnn, rk3588, rk3576, rk3568, rk3566, rk3562, rv1126b, rv1106(b) or rv1103(b).")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="BUNDLE", help="The folder to publish.")],
    samples: options.Samples = None,
    shape: options.Shape = None,
    constant: options.Set = None,
    outputs: Annotated[
        Texts,
        _graph(metavar="TENSOR,...", help="End the model at these tensors. The reference is then its ONNX graph."),
    ] = None,
    state: Annotated[
        Texts,
        _graph(
            metavar="INPUT=OUTPUT",
            help="State that is carried from step to step, or 'none'. By default it is found from names and shapes.",
        ),
    ] = None,
    precision: Annotated[
        str,
        _precision(
            metavar="fp16|int8|auto",
            help="With auto, the fastest mixed precision that passes. The default is fp16, but a statically quantized "
            "model keeps its INT8 scales.",
            show_default=False,
        ),
    ] = "",
    fp16: Annotated[
        Texts, _precision(metavar="PATTERN", help="Keep these layers, or this operator, out of INT8. May be repeated.")
    ] = None,
    int8: Annotated[
        Texts, _precision(metavar="PATTERN", help="Keep these in INT8. If the gate then fails, so does the conversion.")
    ] = None,
    fp16_arithmetic: Annotated[
        bool | None,
        _precision(
            "--fp16-arithmetic/--no-fp16-arithmetic",
            help="For ncnn: compute in fp16 where the ARM kernels pass the gate. The default is yes with auto.",
        ),
    ] = None,
    exact: Annotated[
        bool, _precision("--exact", help="Turn off approximations, such as Whisper's INT8 decoder and short window.")
    ] = False,
    task: Annotated[
        str | None,
        _task(
            metavar="NAME",
            help="What runs around the model: classify, detect, pose, obb, segment, ocr, embed, generate or ctc. "
            "By default the model's config or metadata decides, and 'none' leaves that task out.",
        ),
    ] = None,
    labels: Annotated[Path | None, _task(metavar="FILE", help="Class names, one a line, or a data.yaml.")] = None,
    annotations: Annotated[
        Path | None,
        _task(
            metavar="FILE",
            help="The samples' true boxes (COCO's JSON or a data.yaml), classes (lines of file,class) or transcripts. "
            "The summary then has the accuracy before and after.",
        ),
    ] = None,
    mean: Annotated[
        str | None, _images(metavar="R,G,B", help="Subtracted from 0..255 pixels, in the model's channel order.")
    ] = None,
    std: Annotated[str | None, _images(metavar="R,G,B", help="What the pixels are then divided by.")] = None,
    bgr: Annotated[bool, _images("--bgr", help="The model takes blue first.")] = False,
    input: Annotated[
        str | None, _images(metavar="uint8", help="Make the bundle take RGB pixels, and scale them inside the model.")
    ] = None,
    imgsz: Annotated[str | None, _images(metavar="SIDE|H,W", help="The image size, if its axes are dynamic.")] = None,
    head: Annotated[
        str | None, _images(metavar="NAME", help="How a detector's outputs are decoded, such as yolox or detr.")
    ] = None,
    recognizer: Annotated[str | None, _images(metavar="MODEL", help="For OCR: the network that reads lines.")] = None,
    classifier: Annotated[
        str | None, _images(metavar="MODEL", help="For OCR: the network that turns lines upright.")
    ] = None,
    tokens: Annotated[
        Path | None, _sequences(metavar="FILE", help="The tokens of a speech model, or the dictionary for OCR.")
    ] = None,
    lengths: Annotated[
        str | None,
        _sequences(metavar="N,...", help="The lengths of the buckets: seconds of audio, tokens, or pixels of a line."),
    ] = None,
    front_end: Annotated[
        str | None, _sequences(metavar="KIND[:SETTINGS]", help="What a CTC model takes: waveform, logmel or mfcc.")
    ] = None,
    language: Annotated[str | None, _sequences(metavar="CODE", help="The language of the sample recordings.")] = None,
    vocoder: Annotated[str | None, _sequences(metavar="MODEL", help="The Vocos vocoder for F5-TTS.")] = None,
    decoder: Annotated[
        str | None, _sequences(metavar="cpu|accelerator", help="Where the decoder of Whisper, T5 or TrOCR runs.")
    ] = None,
    max_tokens: Annotated[
        int | None, _sequences(metavar="N", help="The most tokens that the decoder can generate.")
    ] = None,
    cpu: Annotated[
        Texts, _placement(metavar="PATTERN", help="Keep these nodes, or this operator, on the CPU. May be repeated.")
    ] = None,
    allow_cpu: Annotated[
        bool,
        _placement("--allow-cpu", help="Accept a bundle that runs mostly on the CPU, or needs ONNX Runtime on rv110x."),
    ] = False,
    op: Annotated[
        Texts, _placement(metavar="PACKAGE", help="A custom operator's folder, ArgMax or GridSample. May be repeated.")
    ] = None,
    op_device: Annotated[str, _placement(metavar="cpu|gpu", help="Where the NPU's runtime computes them.")] = "cpu",
    plan: Annotated[
        Path | None, _gate(metavar="FILE", help="Replay a bundle's plan.json, with the same gate and no search.")
    ] = None,
    time_budget: Annotated[float, _gate(metavar="SECONDS", help="How long to build and search.")] = 1800,
    min_cosine: Annotated[float | None, _gate(help="The lowest cosine that passes. The bundle records it.")] = None,
    max_nrmse: Annotated[float | None, _gate(help="The highest NRMSE that passes. The bundle records it.")] = None,
    min_equal: Annotated[float | None, _gate(help="The lowest share of equal integers that passes, up to 1.")] = None,
    toolkit: options.Toolkit = None,
    toolkit_python: options.ToolkitPython = None,
    trust_code: options.TrustCode = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Convert a model, prove that it gives the same answers, and publish it as a bundle.

    With --json it prints one object: `verdict`, `passed`, the manifest's fields, `repairs` and `parity`.
    """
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
    del given["as_json"], given["verbose"]
    try:
        with progress.show_live(time_budget):
            done = convert(**given | parsed)
    except PortError as error:
        if as_json:
            print(json.dumps({"verdict": "fail", "passed": False, "error": str(error)}))
        raise
    from npuport.report.summary import describe_next_steps, summarize
    from npuport.report.terminal import bundle_fields, bundle_lines, show

    records = done.manifest, done.parity, done.plan
    if as_json:
        print(json.dumps({"bundle": str(done.path), **bundle_fields(*records)}))
    elif progress.shows_details():
        show([*bundle_lines(*records), *describe_next_steps(done.path, done.manifest)])
    else:
        show(summarize(done.path, *records))
