"""Convert each case of a folder for ncnn, and judge it on other samples with stock ncnn's ARM kernels.

A case is a folder with model.onnx and samples/*.npz. Flags after `--` go to `npuport convert`.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from zoo import NPUPORT, execute

import npuport
from npuport.bundle.folder import read_bundle


def measure(case: Path, unseen: Path, folder: Path, args: argparse.Namespace) -> dict[str, object]:
    output, log = folder / case.name, folder / f"{case.name}.log"
    flags = ["--target", "ncnn", "--samples", case / "samples", "-o", output, *args.flags]
    result = execute([*NPUPORT, "convert", case / "model.onnx", *flags], folder, log, args.timeout)
    figures = {"case": case.name, "seconds": round(result.seconds, 1), "cpu_seconds": round(result.cpu_seconds, 1)}
    if result.verdict != "pass":
        return figures | {"verdict": "refused", "note": result.note}
    manifest, parity = read_bundle(output).manifest, npuport.verify(output, unseen, arm=True)
    graph = parity.graphs["main"]
    cosines = [each.cosine for each in graph.comparison.outputs if each.cosine is not None]
    return figures | {
        "verdict": parity.verdict,
        "gate": parity.precision,
        "severity": round(max(each.severity for each in (graph.comparison, *graph.further_checks)), 3),
        "cosine": min(cosines, default=None),
        "int8_share": round(manifest.int8_share, 3),
        "fp16_arithmetic_share": round(manifest.fp16_arithmetic_share, 3),
    }


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("unseen", type=Path, help="the same cases with other samples")
    parser.add_argument("--only", nargs="+", help="names of cases")
    parser.add_argument("--keep", type=Path, help="keep bundles and logs in this folder")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for each conversion")
    split = argv.index("--") if "--" in argv else len(argv)
    args = parser.parse_args(argv[:split])
    args.flags, results = argv[split + 1 :], []
    with tempfile.TemporaryDirectory(prefix="npuport-arm-") as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for name in args.only or sorted(path.parent.name for path in args.cases.glob("*/model.onnx")):
            results.append(measure((args.cases / name).resolve(), args.unseen / name / "samples", folder, args))
            print(json.dumps(results[-1]), flush=True)
    shares = [each.get("int8_share", 0) + each.get("fp16_arithmetic_share", 0) for each in results]
    right = sum(each["verdict"] in ("pass", "unproven") for each in results)
    print(
        f"{right} of {len(results)} pass. The mean share in INT8 or fp16 arithmetic is {statistics.mean(shares):.3f}."
    )


if __name__ == "__main__":
    main(sys.argv[1:])
