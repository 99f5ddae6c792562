"""Converts models for a chip with the mini runtime, and checks that each published bundle could load there.

    python benchmarks/mini_runtime.py OUT --cases CASES --unseen UNSEEN [--models NAME...]
    python benchmarks/mini_runtime.py OUT --random 50

CASES has NAME/model.onnx and NAME/samples, and UNSEEN has NAME/samples with other inputs. A bundle must have no stage
for ONNX Runtime, no layer outside the chip's operator list, and must pass its gate on inputs that it never saw. The
layers are read from a new build of each stage by the vendor's compiler, with none of npuport's code or tables.

Exits with status 1 if a published bundle fails a check, or a conversion ends in a traceback.
"""

import argparse
import contextlib
import itertools
import json
import logging
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import npuport
from npuport import isolation, targets
from npuport.errors import PortError
from npuport.targets.isolated_onnx import WORKER
from npuport.toolchain import ensure

CONVOLUTIONAL = (
    "basic_pitch deeplabv3_mnv2 espcn gtcrn picodet_s_320 ppocr_rec_en ppocrv3_det silero_vad sinet_argmax tbefn "
    "ultraface_rfb320 yolox_nano"
)
# From the vendor's operator list for SDK 2.3.2: section 4.1, and sections 3.7 and 3.4.
ON_CPU = "Concat DataConvert Div exLayerNorm Exp Gather ReduceL2 ReduceMax Reshape ScatterND Softmax"
ON_NPU_OF_ALL = (
    "Add BatchNormalization Concat Conv ConvTranspose Expand Max Mul Pad MaxPool GlobalMaxPool Relu Clip PRelu "
    "LeakyRelu Reshape Resize Slice Softmax exSoftmax13 exSoftmaxMask Split Sub Tile Transpose Sigmoid Tanh Softplus "
    "HardSigmoid HardSwish Elu exSwish exMish exGelu Where exGlu exMatMul exWindow"
)
NOT_ON_B_CHIPS = "Hardmax LSTM Min AveragePool GlobalAveragePool Pow exSDPAttention"
BUILD_SECONDS = 900


def read_layers(bundle: Path) -> list[list[str]]:
    """The operator, the type and the device of each row of the compiler's tables."""
    command = [ensure().python, Path(__file__).with_name("layer_table.py").resolve(), bundle.resolve()]
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, timeout=BUILD_SECONDS, check=True)
    lines = (line.partition("] ")[2].split() for line in (done.stdout + done.stderr).splitlines() if "RKNN: [" in line)
    return [
        words[1:4] for words in lines if len(words) > 4 and words[0].isdigit() and words[3] in ("NPU", "CPU", "GPU")
    ]


def is_listed(chip: str, operator: str, kind: str, device: str) -> bool:
    if operator in ("InputOperator", "OutputOperator"):
        return kind == "INT8"
    if device != "NPU":
        return operator in ON_CPU.split()
    on_npu = ON_NPU_OF_ALL.split() + ([] if chip.endswith("b") else NOT_ON_B_CHIPS.split())
    # The name of a fused layer joins those of its parts.
    return kind == "INT8" and not re.sub("|".join(sorted(on_npu, key=len, reverse=True)).lower(), "", operator.lower())


def check_bundle(bundle: Path) -> tuple[list[str], str]:
    """What is wrong with it, and its figures."""
    manifest, layers = json.loads((bundle / "manifest.json").read_text()), read_layers(bundle)
    stages = manifest["stages"]
    faults = [f"{each['file']} on {each['device']}" for each in stages if each["device"] != "npu"]
    faults += [path.name for path in bundle.glob("*.onnx")]
    faults += [" ".join(layer) for layer in layers if not is_listed(manifest["target"], *layer)]
    if sum(layer[0] == "OutputOperator" for layer in layers) < len(stages):
        faults.append("a stage has no layer table")
    share, version = manifest["accelerated_share"], manifest["format_version"]
    return faults, f"{len(stages)} NPU stage(s), {len(layers)} layers, {share:.2f} on the NPU, format version {version}"


def convert_cases(arguments: argparse.Namespace) -> Iterator[tuple[str, str, str, Path]]:
    for name in arguments.models if arguments.cases else ():
        case, bundle = arguments.cases / name, arguments.out / name
        options = {"target": arguments.target, "precision": arguments.precision, "output": bundle}
        try:
            npuport.convert(case / "model.onnx", samples=case / "samples", time_budget=arguments.seconds, **options)
        except PortError as error:
            yield name, "refused", str(error), bundle
            continue
        parity = npuport.verify(bundle, samples=arguments.unseen / name / "samples")
        outputs = [output for graph in parity.graphs.values() for output in graph.comparison.outputs]
        cosines = [output.cosine for output in outputs if output.cosine is not None]
        yield (
            name,
            "right" if parity.passed else "WRONG",
            f"unseen cosine {min(cosines):.4f}" if cosines else "",
            bundle,
        )


def convert_random_graphs(arguments: argparse.Namespace) -> Iterator[tuple[str, str, str, Path]]:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from tests.porting.random_graphs import judge

    for seed in range(arguments.first, arguments.first + arguments.random):
        (folder := arguments.out / str(seed)).mkdir(parents=True, exist_ok=True)
        options = {"precision": arguments.precision, "time_budget": arguments.seconds}
        yield str(seed), *judge(seed, folder, arguments.target, **options), folder / "bundle"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--target", default="rv1106", choices=("rv1106", "rv1103", "rv1106b", "rv1103b"))
    parser.add_argument("--precision", default="auto", choices=("auto", "int8"))
    parser.add_argument("--cases", type=Path)
    parser.add_argument("--unseen", type=Path)
    parser.add_argument("--models", nargs="+", default=CONVOLUTIONAL.split())
    parser.add_argument("--random", type=int, default=0, help="how many random graphs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seconds", type=float, default=1800, help="the time budget of a conversion")
    arguments = parser.parse_args()
    if bool(arguments.cases) != bool(arguments.unseen) or not (arguments.cases or arguments.random):
        parser.error("give --cases with --unseen, or --random")
    logging.disable(logging.WARNING)
    counts = Counter({"right": 0, "refused": 0, "WRONG": 0, "UNLOADABLE": 0, "traceback": 0})
    with contextlib.ExitStack() as stack:
        stack.enter_context(targets.open_target(arguments.target))
        stack.enter_context(isolation.server(WORKER))
        start = time.monotonic()
        for name, verdict, detail, bundle in itertools.chain(
            convert_cases(arguments), convert_random_graphs(arguments)
        ):
            if verdict in ("right", "WRONG"):
                faults, figures = check_bundle(bundle)
                verdict, detail = "UNLOADABLE" if faults else verdict, "; ".join([*faults, figures, detail])
            counts[verdict] += 1
            print(f"{name} {verdict} ({time.monotonic() - start:.0f} s): {detail}", flush=True)
            start = time.monotonic()
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return int(counts["right"] + counts["refused"] < counts.total())


if __name__ == "__main__":
    sys.exit(main())
