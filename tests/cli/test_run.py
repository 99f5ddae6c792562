import json
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from typer.testing import CliRunner

from npuport import InputError
from npuport.bundle.task import PicturePreparation, SoundPreparation, TaskSpec
from npuport.cli import application
from npuport.npz import read_npz
from tests.doubles.bundles import DOUBLE, Draft, graph, one_stage
from tests.doubles.rknnlite import Board

X = np.array([[1, 2, 3]], np.float32)
PIXELS = "g (float[1,3,2,2] x) => (float[1,3,2,2] y) { y = Neg(x) }"
PICTURES = TaskSpec(picture=PicturePreparation(input="x", sizes=[(2, 2)], std=[10]))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def run(*arguments):
    return CliRunner().invoke(application(), ["run", "bundle", *arguments], catch_exceptions=False)


@pytest.mark.parametrize(
    "arrays", [{"x": X}, {"x": X, "label": 7}, {"x": X.astype(float)}, {"x": X[0]}, {"x": X.astype(np.uint8)}]
)
def test_what_convert_takes_as_a_sample_runs(arrays):
    one_stage("bundle")
    np.savez("in/a.b.npz", **arrays)
    result = run("in/a.b.npz", "-o", "out/deep")
    assert (result.exit_code, result.stdout) == (0, "out/deep/a.b.npz\n")
    assert_array_equal(read_npz("out/deep/a.b.npz")["y"], 2 * X, strict=True)


def test_a_scalar_may_come_as_a_list_but_keeps_its_value():
    one_stage("bundle", "g (int64 x) => (int64 file) { file = Neg(x) }")
    np.savez("in/whole.npz", x=[3.0])
    np.savez("in/part.npz", x=[3.5])
    result = run("in", "-o", "out")
    assert (result.exit_code, result.stdout) == (2, "out/whole.npz\n")
    assert read_npz("out/whole.npz") == {"file": -3}


def test_bad_files_get_their_message_and_the_rest_go_on():
    one_stage("bundle")
    Path("in/a.npz").touch()
    np.savez("in/b.npz", z=X)
    np.savez("in/c.npz", x=X.T)
    np.savez("in/d.npz", x=X)
    for stray in "notes.txt", "._d.npz", "d.png":
        Path("in", stray).touch()
    result = run("absent.npz", "e.jpg", "in", "-o", "out")
    assert (result.exit_code, [path.name for path in Path("out").iterdir()]) == (2, ["d.npz"])
    expected = [
        "read absent.npz",
        "how to prepare images",
        "a.npz is empty",
        "b.npz lacks ['x']",
        "c.npz: The inputs",
    ]
    messages = result.stderr.split("error: ")[1:]
    assert [part in message for part, message in zip(expected, messages, strict=True)] == [True] * 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in/a.npz other/a.npz -o out", "both be written"),
        ("in -o in", "would overwrite"),
        ("in/a.npz -o link", "would overwrite"),
        ("in -o in/a.npz", "Cannot write"),
        ("in bundle -o out", "has no file that this bundle takes"),
        ("in -o out --graph other", "--graph with one of this bundle's graphs: main"),
        ("in -o out --core-mask 5", "core mask"),
    ],
)
def test_refusals_come_before_any_work(arguments, message):
    one_stage("bundle")
    np.savez("in/a.npz", x=X)
    Path("link").symlink_to("in")
    with pytest.raises(InputError, match=message):
        run(*arguments.split())
    assert list(read_npz("in/a.npz")) == ["x"]
    assert not list(Path().glob("out/*"))


def test_graph_and_core_mask(monkeypatch, tmp_path):
    board, draft = Board().install(monkeypatch, tmp_path), Draft("bundle")
    draft.publish(first=graph([draft.stage(PIXELS)]), second=graph([draft.stage(DOUBLE, "npu")]))
    np.savez("in/a.npz", x=X)
    assert run("in", "-o", "out", "--graph", "second", "--core-mask", "4").exit_code == 0
    assert_array_equal(read_npz("out/a.npz")["y"], 2 * X)
    assert [(lite.core_mask, lite.released) for lite in board.instances] == [(4, True)]
    board.after_inference = lambda outputs: None
    assert run("in", "-o", "out", "--graph", "second").exit_code == 1


def test_sound():
    one_stage("bundle", task=TaskSpec(sound=SoundPreparation(input="x", shapes=[(1, 3)])))
    with wave.open("in/a.wav", "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.full(100, 8192, "<i2").tobytes())
    assert run("in", "-o", "out").exit_code == 0
    assert_allclose(read_npz("out/a.npz")["y"], [[0.5] * 3])


def test_a_board_runs_pictures_without_source_or_host_libraries(request):
    draft = Draft("bundle")
    stages = [draft.stage(PIXELS, "npu"), draft.stage("g (float[1,3,2,2] y) => (float[1,3,2,2] z) { z = Add(y, y) }")]
    shutil.rmtree(draft.publish(PICTURES, main=graph(stages)) / "source")
    Image.new("RGB", (5, 7), (10, 20, 30)).save("in/a.PNG")
    arguments = ["run", Path("bundle").absolute(), Path("in").absolute(), "-o", Path("out").absolute()]
    command = [sys.executable, "-m", "tests.doubles.pretend_board", *arguments]
    modules = json.loads(subprocess.check_output(command, cwd=request.config.rootpath).splitlines()[-1])
    assert_array_equal(read_npz("out/a.npz")["z"][:, :, 0, 0], -2 * X)
    host = {"torch", "onnx", "onnx_ir", "onnxscript", "transformers", "huggingface_hub", "rknn"}
    host |= {"filelock", "platformdirs"}  # The board's install line in docs/how-to/run.md leaves these out too.
    host |= {
        f"npuport.{name}" for name in ("porting", "targets.protocol", "sources", "graph", "toolchain", "isolation")
    }
    assert "npuport.runtime.rockchip.device" in modules
    assert not host & set(modules)
