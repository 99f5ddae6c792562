import os
import re
import runpy
import shutil

import numpy as np
import pytest
from filelock import FileLock

import npuport
from tests.doubles.rknn_files import HEADERS, build_sdk
from tests.native.building import (
    ENGINES,
    EXAMPLES,
    JSON,
    LIBRARIES,
    SANITIZERS,
    WARNINGS,
    Programs,
    compile_project,
    project_for,
    succeed,
)

QEMU = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
ZIG = LIBRARIES / "ziglang/zig"


def _programs(folder, preset="host", compiler=("g++",), headers=HEADERS, chip="rk3588", **settings):
    sdk = build_sdk(folder / "sdk", compiler, headers, mini=chip == "rv1106")
    compile_project(project_for(folder, chip), folder / "build", "--preset", preset, RKNN_SDK=sdk, **settings)


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """With the double alone. All workers share one build."""
    if not all(map(shutil.which, ("cmake", "make", "g++"))) or not JSON.is_dir():
        pytest.skip("needs cmake, make, g++ and nlohmann-json3-dev")
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "native"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            _programs(folder, CMAKE_UNITY_BUILD="ON")
    return Programs(folder / "build")


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    """With the double, ncnn and ONNX Runtime."""
    folder, flags = tmp_path_factory.mktemp("sanitized"), f"{WARNINGS} {SANITIZERS}"
    _programs(folder, compiler=("g++", *flags.split()), CMAKE_CXX_FLAGS=flags, **ENGINES)
    return Programs(folder / "build")


@pytest.fixture(scope="session")
def aarch64(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aarch64")
    _programs(folder, "aarch64", ("aarch64-linux-gnu-g++",), CMAKE_UNITY_BUILD="ON")
    return Programs(folder / "build", QEMU)


@pytest.fixture(scope="session")
def old_glibc(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old_glibc")
    # As the vendor's library does, the double brings libstdc++ into a program that has Zig's libc++ inside it.
    compiler = ("aarch64-linux-gnu-g++",)
    # Zig's own headers raise warnings.
    settings = {"CMAKE_CXX_FLAGS": "-g0", "CMAKE_EXE_LINKER_FLAGS": "-Wl,--allow-shlib-undefined"}
    _programs(folder, "aarch64-old-glibc", compiler, ZIG=ZIG, CMAKE_UNITY_BUILD="ON", **settings)
    needed = re.findall(r"GLIBC_2\.(\d+)", succeed("readelf", "--version-info", folder / "build/replay"))
    assert set(needed) == {"17"}
    return Programs(folder / "build", QEMU)


@pytest.fixture(scope="session")
def vendor_headers(tmp_path_factory, vendor_sdk):
    """The runtime and the double, both compiled against the real declarations."""
    folder = tmp_path_factory.mktemp("vendor_headers")
    headers = vendor_sdk / "rknpu2/runtime/Linux/librknn_api/include"
    _programs(folder, headers=headers, CMAKE_UNITY_BUILD="ON")
    return Programs(folder / "build")


@pytest.fixture(scope="session")
def mini(tmp_path_factory):
    """For rv1106, whose library lacks many calls. Debian's 32-bit glibc compiler stands in for the vendor's."""
    folder, compiler = tmp_path_factory.mktemp("mini"), ("arm-linux-gnueabihf-g++", "-mfp16-format=ieee", "-Wno-psabi")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RK_RV1106_TOOLCHAIN", "/usr/bin/arm-linux-gnueabihf")
        _programs(folder, "armhf-uclibc", compiler, chip="rv1106", CMAKE_UNITY_BUILD="ON")
    return Programs(folder / "build", ("qemu-arm", "-L", "/usr/arm-linux-gnueabihf"))


_LONG = ("sanitized", "aarch64", "old_glibc", "vendor_headers")


@pytest.fixture(scope="session", params=["plain", *(pytest.param(name, marks=pytest.mark.native) for name in _LONG)])
def programs(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def converted(tmp_path, write_model, make_samples):
    """A small network, whole or with its middle on the CPU. Its odd sizes leave gaps between ncnn's channels."""

    def convert(name, target="ncnn"):
        text = """(float[1,3,9,7] x) => (float[1,8,5,3] y, float[1,8,1,1] pooled) {
            a = Conv(x, w) [middle] b = Relu(a) y = Conv(b, v) pooled = GlobalAveragePool(y) }"""
        model, feeds = write_model(text, w=(8, 3, 3, 3), v=(8, 8, 3, 3)), make_samples(x=(1, 3, 9, 7))
        cpu = ["middle"] if name == "split" else []
        npuport.convert(model, target=target, output=tmp_path / "bundle", samples=feeds, cpu=cpu)
        return tmp_path / "bundle", feeds

    return convert


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    """The bundle of examples/streaming_ctc.py, and 16-bit sound that says "hello to the east" to it."""
    folder, example = tmp_path_factory.mktemp("tones"), runpy.run_path(str(EXAMPLES / "streaming_ctc.py"))
    example["main"](folder)
    return folder / "bundle", (example["sing"]("hello to the east", np.random.default_rng(5)) * 32767).astype("<i2")


class Calls:
    def __init__(self, path):
        self.environment, self._path = {"RKNN_DOUBLE_LOG": str(path)}, path

    def __getitem__(self, call):
        """The argument of each such call."""
        return [int(line.split()[1]) for line in self._path.read_text().splitlines() if line.split()[0] == call]


@pytest.fixture
def calls(tmp_path):
    return Calls(tmp_path / "calls")
