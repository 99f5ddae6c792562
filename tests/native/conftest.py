import os
import re
import runpy
import shutil

import numpy as np
import pytest
from filelock import FileLock

import npuport
from npuport.runtime.rockchip.chips import CHIPS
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


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Builds a project with the double, and returns the folder of its programs. All workers share each build."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def build(name, preset="host", compiler=("g++",), headers=HEADERS, chip="rk3588", **settings):
        folder = shared / f"native-{name}"
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                sdk = build_sdk(folder / "sdk", compiler, headers, mini=CHIPS[chip].mini_runtime)
                settings = {"RKNN_SDK": sdk, "CMAKE_UNITY_BUILD": "ON", **settings}
                compile_project(project_for(folder, chip), folder / "build", "--preset", preset, **settings)
        return folder / "build"

    return build


@pytest.fixture(scope="session")
def plain(build_once):
    """With the double alone."""
    if not all(map(shutil.which, ("cmake", "make", "g++"))) or not JSON.is_dir():
        pytest.skip("needs cmake, make, g++ and nlohmann-json3-dev")
    return Programs(build_once("plain"))


@pytest.fixture(scope="session")
def sanitized(build_once):
    """With the double, ncnn and ONNX Runtime. Each file is compiled by itself, as in a user's build."""
    flags = f"{WARNINGS} {SANITIZERS}"
    settings = {"CMAKE_CXX_FLAGS": flags, "CMAKE_UNITY_BUILD": "OFF", **ENGINES}
    return Programs(build_once("sanitized", compiler=("g++", *flags.split()), **settings))


@pytest.fixture(scope="session")
def aarch64(build_once):
    return Programs(build_once("aarch64", "aarch64", ("aarch64-linux-gnu-g++",)), QEMU)


@pytest.fixture(scope="session")
def old_glibc(build_once):
    # As the vendor's library does, the double brings libstdc++ into a program that has Zig's libc++ inside it.
    compiler = ("aarch64-linux-gnu-g++",)
    # Zig's own headers raise warnings.
    settings = {"CMAKE_CXX_FLAGS": "-g0", "CMAKE_EXE_LINKER_FLAGS": "-Wl,--allow-shlib-undefined"}
    folder = build_once("old-glibc", "aarch64-old-glibc", compiler, ZIG=ZIG, **settings)
    needed = re.findall(r"GLIBC_2\.(\d+)", succeed("readelf", "--version-info", folder / "replay"))
    assert set(needed) == {"17"}
    return Programs(folder, QEMU)


@pytest.fixture(scope="session")
def vendor_headers(build_once, vendor_sdk):
    """The runtime and the double, both compiled against the real declarations."""
    return Programs(build_once("vendor-headers", headers=vendor_sdk / "rknpu2/runtime/Linux/librknn_api/include"))


@pytest.fixture(scope="session")
def mini(build_once):
    """For rv1106, whose library lacks many calls. Debian's 32-bit glibc compiler stands in for the vendor's."""
    compiler = ("arm-linux-gnueabihf-g++", "-mfp16-format=ieee", "-Wno-psabi")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RK_RV1106_TOOLCHAIN", "/usr/bin/arm-linux-gnueabihf")
        folder = build_once("mini", "armhf-uclibc", compiler, chip="rv1106")
    return Programs(folder, ("qemu-arm", "-L", "/usr/arm-linux-gnueabihf"))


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
    """The bundle of examples/streaming_ctc.py, and 16-bit audio that says "hello to the east" to it."""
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
