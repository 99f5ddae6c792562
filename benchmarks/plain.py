"""The script that a user of the vendor's toolkit would write: compile one ONNX model and simulate it.

    TOOLKIT_PYTHON plain.py MODEL.onnx SAMPLES [--target rk3588] [--int8 CALIBRATION [--hybrid]]

Run it in an empty folder. It writes model.rknn there, and outputs/<sample>.npz for each sample.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx
from rknn.api import RKNN


def check(status: int, call: str) -> None:
    if status != 0:
        sys.exit(f"{call} returned {status}")


def write_dataset(samples: Path, inputs: list[str]) -> str:
    lines = []
    for number, path in enumerate(sorted(samples.glob("*.npz"))):
        files = [f"calibration-{number}-{index}.npy" for index in range(len(inputs))]
        for file, name in zip(files, inputs, strict=True):
            np.save(file, np.load(path)[name])
        lines.append(" ".join(files))
    Path("dataset.txt").write_text("\n".join(lines))
    return "dataset.txt"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("samples", type=Path)
    parser.add_argument("--target", default="rk3588")
    parser.add_argument("--int8", type=Path, help="quantize, on the samples in this folder")
    parser.add_argument("--hybrid", action="store_true", help="with the toolkit's auto_hybrid")
    args = parser.parse_args()

    graph = onnx.load(args.model, load_external_data=False).graph
    first = np.load(min(args.samples.glob("*.npz")))
    inputs = [port.name for port in graph.input if port.name in first]
    outputs = [port.name for port in graph.output]

    rknn = RKNN(verbose=True)
    check(rknn.config(target_platform=args.target), "config")
    sizes = [list(first[name].shape) for name in inputs]
    check(rknn.load_onnx(args.model, inputs=inputs, input_size_list=sizes), "load_onnx")
    dataset = args.int8 and write_dataset(args.int8, inputs)
    check(rknn.build(do_quantization=bool(dataset), dataset=dataset, auto_hybrid=args.hybrid), "build")
    check(rknn.export_rknn("model.rknn"), "export_rknn")
    check(rknn.init_runtime(), "init_runtime")
    Path("outputs").mkdir()
    for path in sorted(args.samples.glob("*.npz")):
        sample = np.load(path)
        results = rknn.inference([sample[name] for name in inputs], data_format=["nchw"] * len(inputs))
        np.savez(Path("outputs", path.name), **dict(zip(outputs, results, strict=True)))
    rknn.release()


if __name__ == "__main__":
    main()
