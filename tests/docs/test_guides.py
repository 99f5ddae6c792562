"""The manual's commands run as they are written, on small models in the place of the ones that it names."""

import re
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from tests.docs.pages import list_blocks, list_commands, read_page
from tests.doubles.command_line import cli  # noqa: F401
from tests.recipes.speech.conftest import clips, whisper_folder  # noqa: F401

SMALL = "(float[1,3,16,16] images) => (float[1,32,12,12] y) { a = Conv(images, w)  b = Relu(a)  y = Conv(b, v) }"
YOLOX = """(float[1,3,64,64] x) => (float[1,84,8] y) {
    a = Conv<strides=[8,8]>(x, w)  b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
    c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
    ra = Reshape(a, flat)  rb = Reshape(b, flat)  rc = Reshape(c, flat)  all = Concat<axis=2>(ra, rb, rc)
    s = Sigmoid(all)  y = Transpose<perm=[0,2,1]>(s)
}"""


@pytest.fixture
def quick_start(cli, tmp_path, monkeypatch):  # noqa: F811
    """Runs the first block of commands on a page, and returns what the last one printed."""
    monkeypatch.chdir(tmp_path)

    def run(page, **stand_ins):
        block = next(filter(None, map(list_commands, read_page(page).split("\n\n"))))
        for words in block:
            status, out, errors = cli(*(stand_ins.get(word, word) for word in words))
            assert status == 0, errors
        return out

    return run


@pytest.fixture
def images(tmp_path, write_model, make_samples):
    write_model(SMALL, w=(32, 3, 3, 3), v=(32, 32, 3, 3))
    (tmp_path / "samples").mkdir()
    for index, sample in enumerate(make_samples(8, images=(1, 3, 16, 16))):
        np.savez(tmp_path / f"samples/{index:02}.npz", **sample)
    return np.load(tmp_path / "samples/00.npz")["images"]


def test_converting_and_running(quick_start, images, toolkit):
    quick_start("docs/how-to/convert.md")
    exec(list_blocks("docs/how-to/run.md", "python")[0], names := {"images": images, "frames": [images]})
    np.testing.assert_array_equal(names["outputs"]["y"], np.load("out/00.npz")["y"])


def test_ncnn_and_its_cmake_project(quick_start, images):
    assert "Verdict: pass" in quick_start("docs/how-to/ncnn.md")
    quick_start("docs/how-to/native.md", BUNDLE="model.ncnn")
    assert Path("app/CMakeLists.txt").is_file()


def test_precision(quick_start, images, toolkit):
    assert "100.0% in INT8" in quick_start("docs/how-to/quantize.md")


def test_vision(quick_start, write_model, toolkit):
    weights = np.random.default_rng(0).normal(0, 0.002, (8, 3, 8, 8)).astype(np.float32)
    write_model(YOLOX, "yolox_nano.onnx", w=weights - weights.mean(axis=(1, 2, 3), keepdims=True), flat=[1, 8, -1])
    Path("photos").mkdir()
    for seed in range(4):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (64, 64, 3), np.uint8)).save(f"photos/{seed}.jpg")
    shutil.copyfile("photos/0.jpg", "street.jpg")
    with av.open("clip.mp4", "w") as clip:
        stream = clip.add_stream("mpeg4", width=64, height=64)
        clip.mux([*stream.encode(av.VideoFrame.from_image(Image.open("street.jpg"))), *stream.encode()])
    quick_start("docs/how-to/vision.md")
    assert len(list(Path("drawn").iterdir())) == 6


def test_speech(quick_start, whisper_folder, clips, toolkit):  # noqa: F811
    stand_ins = {"hf:openai/whisper-base": whisper_folder, "clips/": clips, "meeting.m4a": clips / "3.wav"}
    assert re.match(r"1\n00:00:\d\d,\d{3} --> ", quick_start("docs/how-to/speech-to-text.md", **stand_ins))
