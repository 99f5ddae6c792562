"""Prints the vendor compiler's log for each NPU stage of a bundle. It runs in the toolkit's own environment.

TOOLKIT_PYTHON benchmarks/layer_table.py BUNDLE
"""

import json
import sys
from pathlib import Path

from rknn.api import RKNN

bundle = Path(sys.argv[1])
for graph in json.loads((bundle / "manifest.json").read_text())["graphs"].values():
    for stage in (stage for bucket in graph["buckets"] for stage in bucket["stages"] if stage["device"] == "npu"):
        compiler = RKNN(verbose=True)
        compiler.config(**stage["options"])
        if compiler.load_onnx(str(bundle / stage["source"])) or compiler.build(do_quantization=False):
            sys.exit(f"{stage['name']} does not build")
        compiler.release()
