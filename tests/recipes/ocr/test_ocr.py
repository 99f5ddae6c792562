import contextlib
import json

import numpy as np
import pytest
from PIL import Image

import npuport
from npuport import InputError, recipes
from npuport.options import Request
from npuport.recipes.ocr.dictionary import read_characters
from npuport.recipes.ocr.original import Original, OriginalNetwork
from npuport.recipes.ocr.spec import DETECTOR_SIZES
from npuport.tasks.ocr import read_image, regions
from npuport.tasks.ocr.settings import Network
from npuport.tasks.ocr.tiles import GRID, cut_axis
from tests.doubles.command_line import cli  # noqa: F401
from tests.doubles.model_specs import publish_on_cpu
from tests.recipes.ocr.conftest import LINES, render


@pytest.fixture(scope="module")
def bundle(networks, pages, tmp_path_factory):
    done = npuport.convert(**networks, target="ncnn", samples=pages, output=tmp_path_factory.mktemp("ocr") / "bundle")
    assert (done.parity.verdict, [stage.device for stage in done.manifest.stages]) == ("pass", ["ncnn"] * 3)
    return done.path


def read(model, image):
    return [line.text for line in npuport.ocr(model, image)]


def test_the_command_prints_lines_and_draws_them(bundle, cli, tmp_path):  # noqa: F811
    render().save(tmp_path / "receipt.png")
    Image.new("RGB", (300, 300), "white").save(tmp_path / "blank.png")
    assert cli("ocr", bundle, tmp_path / "receipt.png")[1].splitlines()[1:] == LINES
    blank, receipt = map(json.loads, cli("ocr", bundle, tmp_path, "--json", "-o", tmp_path / "drawn")[1].splitlines())
    assert blank["lines"] == []
    np.testing.assert_allclose(receipt["lines"][2]["corners"], [[20, 235], [122, 235], [122, 262], [20, 262]], atol=8)
    assert Image.open(receipt["drawn"]).size == (640, 400)


def test_turned_narrow_and_huge_pages(bundle):
    with npuport.load(bundle) as model:
        assert read(model, render(LINES[::2]).rotate(180)) == LINES[::-2]
        assert read(model, render().rotate(-90, expand=True)) == LINES[::-1]
        assert read(model, render(LINES[1:2], (640, 52))) == LINES[1:2]
        (line,) = npuport.ocr(model, render(LINES[:1], (640, 240)).resize((6400, 2400)))
        assert (line.text, line.corners[0]) == (LINES[0], pytest.approx((200, 150), abs=70))
    for size in ((1, 1), (1, 9000), (9000, 1), (31, 2000)):
        seen = regions.scale_for_detector(regions.prepare_page(np.zeros((*size, 3), np.uint8)))
        assert seen.size / 3 < 1.1 * regions.MOST_DETECTED_PIXELS


def test_a_box_grows_by_the_arcs_of_paddleocr():
    """The points are those that pyclipper gives for the top left corner."""
    grown = regions._grow(np.float32([[20, 30], [220, 36], [219.5, 52], [19.5, 46]]), 11.8)
    assert sorted(point for point in grown.tolist() if point[0] < 21 and point[1] < 31) == [
        [8, 29],
        [10, 25],
        [13, 21],
        [17, 19],
        [20, 18],
    ]


def test_the_detector_keeps_float32_weights_and_auto_keeps_floats(bundle, networks, pages, tmp_path):
    graphs = json.loads((bundle / "plan.json").read_text())["graphs"]
    assert [name for name in graphs if "fp16" in graphs[name]["buckets"][0]["plan"]["disabled_rules"]] == ["detector"]
    spec = recipes.build_spec(Request(**networks, samples=pages), "ncnn", "auto", tmp_path)
    assert {graph.precision for graph in spec.graphs.values()} == {"fp16"} and "stays in floats" in spec.warnings[0]


def test_a_warning_names_its_graph(bundle):
    warnings = json.loads((bundle / "parity.json").read_text())["warnings"]
    assert [each.partition(":")[0] for each in warnings if "may vary" in each] == ["For detector", "For recognizer"]


def test_the_gate_fails_other_characters(bundle, pages, monkeypatch):
    assert npuport.verify(bundle, pages / "a.png").verdict == "pass"
    right = npuport.ocr
    monkeypatch.setattr("npuport.recipes.ocr.judge.ocr", lambda model, page, least: right(model, page, least)[:1])
    assert npuport.verify(bundle, pages).task.problems[0].startswith("characters that differ")


def test_fixed_sizes_take_masked_tiles_and_pieces_of_lines(networks, pages, tmp_path):
    request = Request(samples=pages, imgsz=[512, 768], lengths=[192, 320], **networks)
    spec = recipes.build_spec(request, "rk3588", "fp16", tmp_path)
    assert spec.task.settings["detector"]["mask"] and not spec.task.settings["recognizer"]["mask"]
    with (
        contextlib.closing(spec.graphs["detector"].source.eager),
        npuport.load(publish_on_cpu(spec, tmp_path / "b")) as model,
    ):
        assert read(model, render()) == LINES


def test_a_recognizer_whose_readings_depend_on_the_padding_gets_a_mask(networks, tmp_path, monkeypatch):
    monkeypatch.setattr("npuport.recipes.ocr.spec.find_changed_share", lambda *_: 0.6)
    spec = recipes.build_spec(Request(networks["recognizer"], task="ocr", lengths=[1280]), "rk3588", "fp16", tmp_path)
    assert spec.task.settings["recognizer"]["mask"]
    line = render(LINES[:1], (400, 52))
    with npuport.load(publish_on_cpu(spec, tmp_path / "b")) as model:
        (found,) = npuport.ocr(model, line)
    with contextlib.closing(original := Original({"recognizer": OriginalNetwork(networks["recognizer"])}, {})):
        (expected,) = read_image(
            original.graphs, original.settings, read_characters(networks["recognizer"], None, 18710), np.asarray(line)
        )
    assert (found.text, found.score) == (LINES[0], pytest.approx(expected.score, abs=1e-4))


def test_a_recognizer_alone_reads_lines_on_the_npu(networks, toolkit, tmp_path):
    done = npuport.convert(networks["recognizer"], target="rk3588", task="ocr", lengths=[320], output=tmp_path / "out")
    assert (done.parity.verdict, [stage.device for stage in done.manifest.stages]) == ("pass", ["npu"])
    assert done.parity.task.worst[0].ported == "Invoice 2048 was paid on 17 May"


def test_networks_in_the_wrong_places_are_named(networks, tmp_path):
    for request in (
        Request(networks["model"], task="ocr"),
        Request(networks["recognizer"], recognizer=networks["model"]),
    ):
        with pytest.raises(InputError, match=r"(?s)is a \w+, and it is in the place of the .*--recognizer"):
            recipes.build_spec(request, "ncnn", "fp16", tmp_path)
    Image.new("RGB", (64, 64)).save(tmp_path / "black.png")
    with pytest.raises(InputError, match="finds no text"):
        recipes.build_spec(Request(samples=tmp_path / "black.png", **networks), "ncnn", "fp16", tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("keys.txt", "0\n\u2028\n\u3000\n#"),
        ("keys.txt", "\ufeff0\r\n\u2028\r\n\u3000\r\n#\r\n\r\n"),
        ("keys.txt", "0\n\u2028\n\u3000\n#\n \n"),
        ("inference.yml", 'PostProcess:\n  character_dict:\n  - 0\n  - "\\u2028"\n  - "\\u3000"\n  - "#"\n'),
    ],
)
def test_dictionaries_as_users_have_them(write_model, tmp_path, name, text):
    model = write_model("(float[1] x) => (y) { y = Relu(x) }")
    (tmp_path / name).write_bytes(text.encode())
    assert read_characters(model, tmp_path / name, 6) == ["", "0", "\u2028", "\u3000", "#", " "]
    with pytest.raises(InputError, match=r"has [45] characters, and model.onnx has 9 classes"):
        read_characters(model, tmp_path / name, 9)
    with pytest.raises(InputError, match="holds no dictionary"):
        read_characters(model, None, 6)


@pytest.mark.parametrize("size", [128, 320, 736])
def test_tiles_keep_each_place_once_and_away_from_inner_edges(size):
    for length in range(1, 3000, 37):
        tiles = list(cut_axis(length, size))
        assert [start + at for start, kept in tiles for at in range(kept.start, kept.stop)] == list(range(length))
        assert all(start % GRID == 0 and kept.stop <= size for start, kept in tiles)
        assert all(kept.start >= GRID for _, kept in tiles[1:])


@pytest.mark.parametrize(
    ("image", "size"),
    [
        ((1920, 1080), (1504, 1984)),
        ((1280, 720), (736, 1312)),
        ((827, 1169), (1312, 1312)),
        ((1240, 1754), (1984, 1504)),
        ((2480, 3508), (1984, 1504)),
        ((4032, 3024), (1504, 1984)),
    ],
)
def test_frames_scans_and_photos_are_detected_in_one_piece(image, size):
    pixels = regions.scale_for_detector(regions.prepare_page(np.zeros((*image[::-1], 3), np.uint8)))
    tiles = regions.cut_tiles(pixels, Network(input="x", output="y", sizes=DETECTOR_SIZES, mask="mask"))
    assert [feed["x"].shape[2:] for feed, *_ in tiles] == [size]
