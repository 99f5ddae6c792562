"""Small image models through the whole conversion: on the real compiler, and on a target with seeded faults."""

import base64
import io
import json

import av
import numpy as np
import onnx
import onnx_ir
import pytest
from PIL import Image
from typer.testing import CliRunner

import npuport
from npuport.cli import application
from npuport.workflows.export import export
from tests.porting.conftest import onnx_server, seeded  # noqa: F401
from tests.porting.seeded_faults import miscompile

# As RF-DETR does, it pairs the nth best proposal with its nth query; as RT-DETR does, it marks some anchors.
QUERIES = """(float[1,3,64,64] x) => (float[1,60,3] logits, float[1,60,4] pred_boxes) {
    c = Conv<strides=[2,2]>(x, w)  r = Reshape(c, flat)  tokens = Transpose<perm=[0,2,1]>(r)
    s = MatMul(tokens, ws)  t = Tanh(s)  scores = Reshape(t, row)  top, picked = TopK(scores, k)
    offsets = MatMul(tokens, wb)  boxes = Add(offsets, anchors)  index = Reshape(picked, k)
    chosen = Gather<axis=1>(boxes, index)  pred_boxes = Sigmoid(chosen)
    content = Gather<axis=1>(tokens, index)  paired = Add(content, queries)  h = Softplus(paired)
    raw = MatMul(h, wc)  logits = Sub(raw, bias)
}"""
DENSE = """(float[1,3,64,64] x) => (float[1,7,64] y) {
    c = Conv<strides=[8,8]>(x, w)  s = Sigmoid(c)  r = Reshape(s, flat)  m = Mul(r, scale)  y = Add(m, grid)
}"""


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for seed in range(4):
        noise = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
        Image.fromarray(noise).resize((128, 96), Image.Resampling.BICUBIC).save(tmp_path / f"photos/{seed}.png")
    return tmp_path / "photos"


@pytest.fixture
def queries(write_model):
    random = np.random.default_rng(2)
    anchors = np.c_[random.normal(size=(1024, 2)), np.full((1024, 2), -2)].astype(np.float32)
    anchors[::16] = np.finfo(np.float32).max
    sizes = {"flat": [1, 8, 1024], "row": [1, 1024], "k": [60], "bias": np.float32(1)}
    own = np.float32(random.normal(0, 0.01, (60, 8)))
    return write_model(
        QUERIES,
        w=(8, 3, 2, 2),
        ws=np.float32(random.normal(0, 0.2, (8, 1))),
        wb=(8, 4),
        wc=(8, 3),
        anchors=anchors,
        queries=own,
        **sizes,
    )


@pytest.fixture
def dense(write_model):
    """With the metadata of an Ultralytics export."""
    grid = np.zeros((7, 64), np.float32)
    grid[:2], grid[2:4] = np.indices((8, 8))[::-1].reshape(2, 64) * 8, 6
    path = write_model(DENSE, w=(7, 3, 8, 8), flat=[1, 7, 64], scale=np.float32([[8]] * 4 + [[0.6]] * 3), grid=grid)
    model = onnx.load(path)
    metadata = {"stride": "32", "task": "detect", "imgsz": "[64, 64]", "names": "{0: 'cat', 1: \"dog's\", 2: '개'}"}
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def npuport_command(*words):
    return CliRunner().invoke(application(), [str(word) for word in words])


def metrics(done):
    return {metric.name: metric for metric in done.parity.task.metrics}


def test_rounding_may_tip_a_choice(toolkit, queries, photos, tmp_path):
    done = npuport.convert(
        queries, target="rk3588", samples=photos, output=tmp_path / "b", head="rfdetr", allow_cpu=True
    )
    assert done.parity.verdict == "pass"
    assert {each.name for each in done.parity.graphs["main"].comparison.outputs} == {"logits", "pred_boxes", "scores"}
    expected = np.load(done.path / "golden/main/00.outputs.npz")
    with npuport.load(done.path) as model:
        actual = model.run(dict(np.load(done.path / "golden/main/00.inputs.npz")))
    assert list(actual) == ["logits", "pred_boxes"]
    assert np.abs(actual["pred_boxes"] - expected["pred_boxes"]).max() > 0.1  # row by row, it would fail
    assert npuport.verify(done.path).verdict == "pass"
    with pytest.raises(npuport.InputError, match="one NPU stage"):
        export(done.path, tmp_path / "model.rknn")


def pick_the_worst(part, _):
    for node in part.graph:
        if node.op_type == "TopK":
            node.attributes.add(onnx_ir.AttrInt64("largest", 0))


@pytest.mark.parametrize(
    ("fault", "culprit"),
    [(miscompile("Tanh", "Sigmoid"), "Tanh"), (pick_the_worst, "TopK"), (miscompile("Softplus", "Relu"), "Softplus")],
)
def test_a_fault_before_in_or_after_a_choice_is_found(seeded, queries, photos, fault, culprit):  # noqa: F811
    done = seeded(queries, photos, fault, head="rfdetr", allow_cpu=True)
    assert culprit in done.plan.graphs["main"].buckets[0].plan.repairs[-1].reason
    assert metrics(done)["mean IoU"].value == pytest.approx(1)


def test_nms_in_the_graph_goes_to_the_cpu(seeded, write_model, photos):  # noqa: F811
    text = """(float[1,3,64,64] x) => (float[N,4] boxes, float[N] scores, int64[N] labels) {
        c = Conv<strides=[8,8]>(x, w)  s = Sigmoid(c)  r = Reshape(s, flat)  sides, all = Split<axis=1>(r, parts)
        t = Transpose<perm=[0,2,1]>(sides)  corners = Add(t, grid)
        kept = NonMaxSuppression(corners, all, most, half, half)
        labels = Gather<axis=1>(kept, one)  places = Gather<axis=1>(kept, ends)
        boxes = GatherND(corners, places)  scores = GatherND(all, kept)
    }"""
    grid = np.float32(np.arange(64)[:, None] * 0.5 + (0, 0, 20, 20))
    numbers = {"flat": [1, 6, 64], "parts": [4, 2], "most": [50], "half": np.float32([0.5]), "one": 1, "ends": [0, 2]}
    done = seeded(write_model(text, w=(6, 3, 8, 8), grid=grid, **numbers), photos, head="yolov8")
    assert [stage.device for stage in done.manifest.stages] == ["npu", "cpu"]
    assert (done.manifest.task.settings["layout"], metrics(done)["recall"].value) == ("lists", 1)


def test_from_metadata_to_boxes_and_a_bare_file(toolkit, dense, photos, tmp_path):
    done = npuport.convert(dense, target="rk3588", samples=photos, output=tmp_path / "b")
    assert (done.manifest.task.labels, done.manifest.task.picture.std) == (("cat", "dog's", "개"), (255,))
    assert Image.open(io.BytesIO(base64.b64decode(done.parity.task.worst[0].ported))).size == (64, 64)

    with av.open(photos / "0.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=10, width=128, height=96, pix_fmt="bgr0")
        for seed in range(3):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.open(photos / f"{seed}.png"))))
        container.mux(stream.encode())
    (photos / "broken.mp4").write_text("text")
    result = npuport_command("detect", done.path, photos, "--json", "-o", tmp_path / "drawn")
    assert (result.exit_code, "broken.mp4" in result.stderr) == (2, True)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line.get("seconds") for line in lines] == [0, 0.1, 0.2, None, None, None, None]
    assert lines[1]["detections"] == lines[4]["detections"] != lines[3]["detections"]
    assert set(lines[3]["detections"][0]) == {"box", "score", "class", "label"}
    assert [frame.seconds for frame in npuport.frames(lines[0]["drawn"])] == [0, 0.1, 0.2]
    assert Image.open(lines[3]["drawn"]).size == (128, 96)

    file, metadata, parity = export(done.path, tmp_path / "out/model.rknn")
    assert file.read_bytes() == (done.path / done.manifest.stages[0].file).read_bytes()
    metadata, parity = json.loads(metadata.read_text()), json.loads(parity.read_text())
    assert (metadata["names"]["2"], metadata["imgsz"], metadata["rknn_target"]) == ("개", 64, "rk3588")
    assert parity["passed"] and parity["outputs"][0]["cosine_similarity"] >= parity["min_cosine"] == 0.9999


def test_a_tail_that_is_on_the_cpu_for_speed_is_exported_too(toolkit, write_model, tmp_path):
    text = """(float[1,3,16,16] x) => (float[1,64,8] y) {
        c = Conv<strides=[2,2]>(x, w)  r = Reshape(c, flat)  t = Transpose<perm=[0,2,1]>(r)  y = Sigmoid(t)
    }"""
    model = write_model(text, w=(8, 3, 2, 2), flat=[1, 8, 64])
    kept = npuport.convert(model, target="rk3588", output=tmp_path / "b", cpu=["Sigmoid"])
    with pytest.raises(npuport.InputError, match="one NPU stage"):
        export(kept.path, tmp_path / "model.rknn")

    plan = tmp_path / "plan.json"
    plan.write_text(kept.plan.model_dump_json().replace('"kind":"cpu"', '"kind":"speed"'))
    moved = npuport.convert(model, target="rk3588", output=tmp_path / "b", plan=plan)
    assert [stage.device for stage in moved.manifest.stages] == ["npu", "cpu"]
    _, metadata, parity = export(moved.path, tmp_path / "model.rknn")
    (output,) = json.loads(metadata.read_text())["npuport"]["outputs"]
    assert (output["name"], output["shape"]) == ("y", [1, 64, 8])
    parity = json.loads(parity.read_text())
    assert parity["passed"] and parity["npuport"]["evidence"]["synthetic"]


def test_map_before_and_after(seeded, dense, photos, tmp_path):  # noqa: F811
    """The truth is the model's own answer on one image, in that image's pixels."""
    with npuport.load(cpu_copy(seeded(dense, photos))) as model:
        found = npuport.detect(model, photos / "1.png", 0.001)
    coco = {
        "images": [{"id": 7, "file_name": "val\\1.png"}],
        "categories": [{"id": 9, "name": "Cat"}, {"id": 4, "name": "개"}, {"id": 5, "name": "dog's"}],
        "annotations": [
            {"image_id": 7, "category_id": (9, 5, 4)[each.index], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for each in found
            for x1, y1, x2, y2 in [each.box]
        ],
    }
    (path := tmp_path / "truth.json").write_text(json.dumps(coco), encoding="utf-8-sig")
    figure = metrics(seeded(dense, photos, annotations=path))["mAP on 1 pictures"]
    assert (figure.value, figure.original) == pytest.approx((100, 100))
    path.write_text(json.dumps({**coco, "images": []}))
    with pytest.raises(npuport.InputError, match="no box for any"):
        seeded(dense, photos, annotations=path)


def cpu_copy(done):
    """A seeded target's stages are ONNX files."""
    manifest = done.path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"npu"', '"cpu"'))
    return done.path


def test_the_task_refuses_what_a_loosened_tensor_gate_lets_through(seeded, dense, photos):  # noqa: F811
    with pytest.raises(npuport.PortError, match="the task does not"):
        seeded(dense, photos, miscompile("Sigmoid", "Softplus"), min_cosine=0.5, max_nrmse=0.9)


def test_top_1_before_and_after(seeded, write_model, photos, tmp_path):  # noqa: F811
    text = "(float[1,3,4,4] x) => (float[1,2] y) { c = Conv(x, w)  f = Flatten(c)  y = Add(f, b) }"
    model = write_model(text, w=(2, 3, 4, 4), b=np.float32([0, 9]))
    (labels := tmp_path / "labels.txt").write_text("cat\ndog\n")
    (truth := tmp_path / "truth.csv").write_text("file,class\nphotos/0.png,dog\n1.png,1\n2.png,cat\n3.png,dog\n")
    figures = metrics(seeded(model, photos, task="classify", std=[255], labels=labels, annotations=truth))
    assert [(each.value, each.original) for each in figures.values()] == [(1, None), (0.75, 0.75)]


def test_segment_saves_the_mask_and_a_sheet(seeded, write_model, photos, tmp_path):  # noqa: F811
    model = write_model(
        "(float[1,3,96,128] x) => (float[1,2,96,128] y) { y = Conv(x, w) }", w=np.eye(2, 3, dtype="f4")[..., None, None]
    )
    done = seeded(model, photos, task="segment")
    assert metrics(done)["mask IoU"].value == 1
    line = json.loads(npuport_command("segment", cpu_copy(done), photos / "0.png", "--json", "-o", tmp_path).stdout)
    pixels = np.asarray(Image.open(photos / "0.png"))
    np.testing.assert_array_equal(Image.open(line["mask"]), pixels[..., 1] > pixels[..., 0])
    assert Image.open(line["drawn"]).size == (256, 192)
