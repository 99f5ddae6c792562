import numpy as np
import pytest
import soundfile
from PIL import Image

from npuport.bundle.task import TaskSpec
from npuport.errors import InputError
from npuport.sources import load_samples


@pytest.fixture
def pictures(folder):
    Image.new("RGB", (20, 10), (10, 20, 30)).save(folder / "a.PNG")
    (folder / "Thumbs.db").write_text("stray")
    return folder


def test_scaling_follows_the_channel_order_and_is_kept(onnx_model, source, pictures, tmp_path):
    loaded = source(onnx_model("float[N,3,4,6] x"), pictures, mean=(0, 10, 20), std=(10,), bgr=True)
    assert loaded.samples[0]["x"][0, :, 0, 0].tolist() == [3, 1, -1]
    stored = TaskSpec.model_validate_json(loaded.task.model_dump_json())
    assert stored.kind is None
    np.testing.assert_equal(load_samples(pictures, loaded.inputs, stored, {}, tmp_path)[0], loaded.samples[0])
    with pytest.raises(InputError, match="no way to prepare images"):
        load_samples(pictures, loaded.inputs, None, {}, tmp_path)


@pytest.mark.parametrize(
    ("inputs", "shape", "start"),
    [
        ("uint8[1,4,6,3] x", (1, 4, 6, 3), [10, 20, 30]),
        ("float[1,1,4,6] x", (1, 1, 4, 6), [18, 18, 18]),
        ("float[N,H,W,3] x", (1, 10, 20, 3), [10, 20, 30]),
    ],
)
def test_layouts(onnx_model, source, pictures, caplog, inputs, shape, start):
    array = source(onnx_model(inputs), pictures).samples[0]["x"]
    assert (array.shape, array.ravel()[:3].tolist()) == (shape, start)
    assert ("give --mean and --std" in caplog.text) == inputs.startswith("float")


def test_open_size_with_mixed_pictures(onnx_model, source, pictures):
    Image.new("RGB", (50, 10)).save(pictures / "b.jpg")
    model = onnx_model("float[1,3,H,W] x")
    with pytest.raises(InputError, match=r"(?s)2 sizes.*--shape x=1,3,N,N"):
        source(model, pictures)
    samples = source(model, pictures, shapes={"x": (1, 3, 8, (16, 48))}).samples
    assert [each["x"][3] for each in samples.shapes] == [16, 48]


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        ("float[1,5] x", {}, "not a batch of images"),
        ("float[1,3,4,4] x, float[1] z", {}, "--set"),
        ("float[1,1,4,4] x", {"mean": (1, 2, 3)}, "one channel"),
        ("float[1,3,4,4] x", {"std": (0,)}, "above 0"),
        ("int8[1,3,4,4] x", {}, "cannot hold"),
    ],
)
def test_refusals(onnx_model, source, pictures, inputs, options, cause):
    with pytest.raises(InputError, match=cause):
        source(onnx_model(inputs), pictures, **options)


def test_labels(onnx_model, source, tmp_path):
    labels = tmp_path / "labels.txt"
    labels.write_bytes("\ufeffcat\r\n개\r\n\r\n".encode())
    samples = [{"x": np.zeros((1, 3, 4, 6))}]
    task = source(onnx_model("float[1,3,H,W] x", "float[1,2] y"), samples, task="classify", labels=labels).task
    assert (task.kind, task.labels, task.picture.sizes) == ("classify", ("cat", "개"), ((4, 6),))
    for output, cause in (("float[1,3] y", "2 labels.*3 classes"), ("float[1,2,4,4] y", "one float score a class")):
        with pytest.raises(InputError, match=cause):
            source(onnx_model("float[1,3,4,6] x", output), task="classify", labels=labels)


def test_sound(onnx_model, source, folder):
    soundfile.write(folder / "a.WAV", np.full((2205, 2), 0.25), 44100)
    wave = source(onnx_model("float[N,1000,1] x, int64 sr"), folder, constants={"sr": 16000}).samples[0]["x"]
    assert wave.shape == (1, 1000, 1)
    np.testing.assert_allclose(wave[0, 50:750], 0.25, atol=1e-3)
    assert not wave[0, 800:].any()
    with pytest.raises(InputError, match="not one mono waveform"):
        source(onnx_model("float[1,80,100] x"), folder)
