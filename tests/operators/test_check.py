import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from npuport.operators import compiling
from npuport.operators.checking import seeded_uses
from npuport.operators.package import read_package
from tests.doubles.devices import program
from tests.doubles.operators import edit, needs_opencl
from tests.native.building import read_alignments

FILES = {"cpu": "kernel.c", "gpu": "kernel.cl"}
BOTH = ["cpu", pytest.param("gpu", marks=needs_opencl)]
# Each OpenCL kernel takes a second or two to compile.
MOSTLY_C = ["cpu", pytest.param("gpu", marks=[needs_opencl, pytest.mark.native])]
STORE = "y[at] = x[at] - op->amount * (left + above);"


@needs_opencl
def test_a_new_package_passes(cli, tmp_path):
    assert cli("op", "new", tmp_path / "Emboss")[0] == 0
    status, out, _ = cli("op", "check", tmp_path / "Emboss")
    assert status == 0 and re.findall(r"(kernel\.cl?) agrees", out) == ["kernel.c", "kernel.cl"]


def test_new_loses_nothing_and_needs_a_name(cli, emboss):
    (emboss / "kernel.c").write_text("mine")
    assert cli("op", "new", emboss)[0] == 2 and (emboss / "kernel.c").read_text() == "mine"
    status, _, err = cli("op", "new", emboss.with_name("my-op"))
    assert status == 2 and "is no name" in err and not emboss.with_name("my-op").exists()
    status, _, err = cli("op", "check", emboss.parent)
    assert status == 2 and "ArgMax, GridSample" in err


def refusal(cli, folder, device):
    status, _, err = cli("op", "check", folder, "--device", device)
    assert status == 1
    return err


@pytest.mark.parametrize("device", BOTH)
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("height = op->H, width = op->W", "height = op->W, width = op->H", r"y\[.*\] is .* the reference has"),
        (STORE, STORE + " if (at == op->N * op->C * height * width - 1) y[at + 1] = 0;", r"out of bounds, to y\[1\]"),
    ],
    ids=["swapped width and height", "a write past the end"],
)
def test_a_seeded_fault_fails(cli, emboss, device, old, new, message):
    edit(emboss / FILES[device], old, new)
    assert re.search(f"{FILES[device]} is wrong on x .*\n.*{message}", refusal(cli, emboss, device))


@pytest.mark.parametrize("device", BOTH)
def test_a_kernel_that_ignores_its_offset_fails(cli, emboss, device):
    """It goes back to the start of the page, where a buffer without an offset has its tensor."""
    space = "global " * (device == "gpu")
    edit(emboss / FILES[device], "  const int height", f"  x = ({space}float*)((size_t)x & ~4095ul); const int height")
    assert "with each tensor at an offset" in refusal(cli, emboss, device)


@pytest.mark.parametrize("device", MOSTLY_C)
def test_glue_that_ignores_offsets_fails(cli, emboss, device, tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "GLUE", shutil.copytree(compiling.GLUE, tmp_path / "glue"))
    edit(tmp_path / "glue/plugin.c", " + tensors[at].offset", "")
    edit(tmp_path / "glue/entry.cl.jinja", " + o{{ loop.index }}", "")
    assert "with each tensor at an offset" in refusal(cli, emboss, device)


@pytest.mark.parametrize("device", MOSTLY_C)
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (STORE, STORE + " y[-1] = 0;", "SIGSEGV.*out of bounds"),
        (STORE, STORE + " if (x[at + 1] == 77) y[at] = 0;", "SIGSEGV.*out of bounds"),
        (STORE, "if (column != 32) " + STORE, "is never written"),
        ("op->amount", "0.5f", "amount = -1.25"),
    ],
    ids=["a write before the start", "a harmless read past the end", "a gap", "an ignored attribute"],
)
def test_a_subtler_fault_fails(cli, emboss, device, old, new, message):
    edit(emboss / FILES[device], old, new)
    assert re.search(message, refusal(cli, emboss, device))


def test_a_write_to_an_input_fails(cli, emboss):
    edit(emboss / "kernel.c", "    }\n  }\n}", "    }\n  }\n  *(float*)x = 7;\n}")
    assert "writes to its input x" in refusal(cli, emboss, "cpu")


@pytest.mark.parametrize(
    ("device", "file"),
    [("cpu", "kernel.c"), ("cpu", "reference.py"), pytest.param("gpu", "kernel.cl", marks=needs_opencl)],
)
def test_an_error_names_the_users_file_and_line(cli, emboss, device, file):
    edit(emboss / file, "amount *", "amuont *")
    line = 1 + (emboss / file).read_text().partition("amuont")[0].count("\n")
    assert re.search(f"{re.escape(str(emboss / file))}:{line}:.*amuont", refusal(cli, emboss, device))


def test_a_reference_must_give_the_declared_shape(cli, emboss):
    edit(emboss / "op.toml", 'y = "[N, C, H, W]"', 'y = "[N, C, W, H]"')
    assert "returns the shapes" in refusal(cli, emboss, "cpu")


@pytest.mark.parametrize("device", MOSTLY_C)
@pytest.mark.parametrize("name", ["ArgMax", "GridSample"])
def test_the_shipped_kernels_pass(cli, name, device):
    assert cli("op", "check", name, "--device", device)[0] == 0


@pytest.mark.parametrize("name", ["ArgMax", "GridSample"])
def test_the_shipped_references_are_onnx_runtimes(name):
    package, chance = read_package(name), np.random.default_rng(0)
    for use in seeded_uses(package):
        names = list(package.declaration.inputs)
        arrays = [np.float32(chance.uniform(-2, 2, shape)) for shape in use.inputs]
        arrays[0] = arrays[0].round(1)
        node = onnx.helper.make_node(name, names, ["y"], **use.attributes)
        inputs = [onnx.helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, None) for each in names]
        graph = onnx.helper.make_graph([node], name, inputs, [onnx.ValueInfoProto(name="y")])
        opset = onnx.helper.make_opsetid("", 20 if use.attributes.get("mode") == "linear" else 19)
        model = onnx.helper.make_model(graph, ir_version=9, opset_imports=[opset]).SerializeToString()
        (theirs,) = onnxruntime.InferenceSession(model).run(None, dict(zip(names, arrays, strict=True)))
        np.testing.assert_allclose(package.expected(use, arrays)[0], theirs, atol=2e-4, err_msg=str(use))


def is_aarch64(path):
    return path.read_bytes()[:4] == b"\x7fELF" and path.read_bytes()[18] == 183


def test_build_makes_a_plugin_only_of_a_right_kernel(cli, emboss_in_c, tmp_path):
    assert cli("op", "build", emboss_in_c, "-o", tmp_path / "out")[0] == 0
    assert is_aarch64(tmp_path / "out/librkcst_Emboss.so")
    assert cli("op", "build", emboss_in_c, "--device", "gpu")[0] == 2
    edit(emboss_in_c / "kernel.c", "left + above", "left")
    assert cli("op", "build", emboss_in_c, "-o", tmp_path / "wrong")[0] == 1 and not (tmp_path / "wrong").exists()


def test_android_takes_the_ndks_compiler(cli, emboss_in_c, tmp_path, monkeypatch):
    arguments = ("op", "build", emboss_in_c, "--android", "-o", tmp_path)
    monkeypatch.delenv("ANDROID_NDK_HOME", raising=False)
    status, _, err = cli(*arguments)
    assert status == 3 and "ANDROID_NDK_HOME" in err
    # In the NDK's place, a clang that checks its target and then builds for Linux.
    script = f'[ "$1" = --target=aarch64-linux-android24 ] && shift && exec {sys.executable} -m ziglang cc'
    program(
        tmp_path / "ndk/toolchains/llvm/prebuilt/linux-x86_64/bin/clang",
        f'{script} -target aarch64-linux-gnu.2.17 "$@"',
    )
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path / "ndk"))
    assert cli(*arguments)[0] == 0 and is_aarch64(tmp_path / "librkcst_Emboss.so")
    assert read_alignments(tmp_path / "librkcst_Emboss.so") == {16384}


@pytest.mark.native
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_vendors_headers_give_the_same_plugin(device, tmp_path, vendor_sdk):
    package, sdk = read_package("GridSample"), vendor_sdk
    theirs = compiling.compile_library(package, compiling.LINUX, device, tmp_path / "theirs", sdk)
    ours = compiling.compile_library(package, compiling.LINUX, device, tmp_path / "ours")
    assert theirs.read_bytes() == ours.read_bytes()
    assert set(re.findall(r"GLIBC_[\d.]+", subprocess.getoutput(f"readelf -V {ours}"))) == {"GLIBC_2.17"}
