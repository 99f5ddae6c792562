"""Each tutorial runs as it is written. tests/board/test_check.py runs the commands that need a board."""

import sys
from pathlib import Path

import numpy as np
import pytest

from tests.docs.pages import list_blocks, list_commands, read_page
from tests.doubles.command_line import cli  # noqa: F401
from tests.doubles.yolo import make_photo, write_photos, write_yolo


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for module in ("my_model", "points"):
        sys.modules.pop(module, None)


def test_yolo_on_a_board(cli, toolkit):  # noqa: F811
    model = write_yolo(Path("best.onnx"))
    write_photos(Path("photos"), 12)
    make_photo(40).save("street.jpg")
    for words in list_commands(read_page("docs/tutorials/yolo.md")):
        if words[0] != "board":
            status, _, errors = cli(*(model if word == "best.pt" else word for word in words))
            assert status == 0, errors
    assert all(Path(name).is_file() for name in ("yolo/report.html", "drawn/street.detect.jpg", "model.rknn"))


def test_pytorch_on_a_phone(cli):  # noqa: F811
    page = "docs/tutorials/pytorch.md"
    model, samples, use = list_blocks(page, "python")
    Path("my_model.py").write_text(model)
    exec(samples, {})
    results = [cli(*words) for words in list_commands(read_page(page))]
    assert [status for status, _, _ in results] == [0, 0, 0]
    assert all("Verdict: pass" in out for _, out, _ in results[:2])
    exec(f"{model}\n{use}", names := {})
    expected = names["build"]()(names["torch"].from_numpy(names["images"]))["scores"].detach()[0]
    np.testing.assert_allclose(names["scores"], expected, atol=1e-3)
    assert Path("app/CMakeLists.txt").is_file()


def test_a_failed_conversion(cli, toolkit):  # noqa: F811
    page = "docs/tutorials/failure.md"
    Path("points.py").write_text(list_blocks(page, "python")[0])
    failing, inspecting, fixed = list_commands(read_page(page))
    status, _, errors = cli(*failing)
    assert status == 1 and Path("points.rk3588.failed/reason.txt").is_file()
    assert list_blocks(page, "text")[0].splitlines()[0] in errors
    status, out, _ = cli(*inspecting)
    assert status == 0 and "NonZero" in out
    status, out, _ = cli(*fixed)
    assert status == 0 and "Verdict: pass" in out
