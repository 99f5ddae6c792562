"""Builds the double of the vendor's C library (rknn_c/), and writes the model files that it loads."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SOURCES = Path(__file__).with_name("rknn_c")
HEADERS = SOURCES / "include"
HAS_OPENCL = Path("/usr/include/CL/cl_ext.h").exists() and any(Path("/etc/OpenCL/vendors").glob("*.icd"))


def build_sdk(folder, compiler=("g++",), headers=HEADERS, mini=False):
    """A folder to pass as RKNN_SDK."""
    (folder / "lib").mkdir(parents=True)
    (folder / "include").symlink_to(headers)
    name = "librknnmrt.so" if mini else "librknnrt.so"
    flags = ["-std=c++17", "-shared", "-fPIC", f"-Wl,-soname,{name}", *["-DRKNN_DOUBLE_MINI"] * mini]
    flags += ["-DRKNN_DOUBLE_OPENCL", "-lOpenCL"] * (HAS_OPENCL and compiler[0] == "g++")
    subprocess.run([*compiler, SOURCES / "rknnrt.cpp", *flags, "-I", headers, "-o", folder / "lib" / name], check=True)
    return folder


@dataclass(frozen=True)
class Form:
    """How the NPU holds a tensor. Only a 4-D one has a layout: nhwc, nchw, or nc1hwc2 with channels in blocks of 8."""

    shape: tuple
    type: str = "float16"
    layout: str = "nc1hwc2"
    scale: float = 1
    zero: int = 0
    row_multiple: int = 1
    gap: int = 0
    """Values of padding after each block of channels or after a plain tensor, beyond what aligns H×W to 4."""

    def __str__(self):
        layout, block, stride = "plain", 1, 0
        if len(self.shape) == 4:
            layout, block = self.layout, {"nhwc": self.shape[1], "nchw": 1, "nc1hwc2": 8}[self.layout]
            stride = -(-self.shape[3] // self.row_multiple) * self.row_multiple
        pixels = self.shape[2] * stride if layout == "nc1hwc2" else 1
        gap = self.gap + (-pixels % 4 * block if pixels > 1 else 0)
        return _words(self.type, layout, self.scale, self.zero, block, stride, gap, len(self.shape), *self.shape)


def model_file(inputs, outputs, cases=(), *, chip="rk3588", toolkit="2.3.2", operator=None, attributes=None):
    """Each case lists its inputs and then its outputs. With `operator`, that plugin computes the outputs instead."""
    lines = [f"double {chip} {toolkit}", *(f"input {f}" for f in inputs), *(f"output {f}" for f in outputs)]
    lines += [f"operator {operator}"] if operator else []
    for name, value in (attributes or {}).items():
        values = np.ravel(value)
        lines.append(_words("floats" if values.dtype.kind == "f" else "integers", name, len(values), *values))
    arrays = (np.asarray(array, np.float32).tobytes() for case in cases for array in case)
    return "\n".join([*lines, f"cases {len(cases)}\n"]).encode() + b"".join(arrays)


def _words(*parts):
    return " ".join(map(str, parts))
