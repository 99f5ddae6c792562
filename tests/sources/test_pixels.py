"""--input uint8"""

import numpy as np
import pytest

import npuport
from npuport.errors import InputError
from npuport.report.inputs import describe_image_input
from npuport.runtime.cpu import CpuEngine
from tests.doubles.yolo import make_photo, write_photos

BODY = "y = Conv<pads=[1,1,1,1]>(p, w)"
SCALED = {"mean": (100, 120, 140), "std": (50, 60, 70), "bgr": True}
PIXELS = np.asarray(make_photo(9, (16, 12)))[None]
NORMALISED = np.float32((PIXELS[..., ::-1] - np.array(SCALED["mean"])) / SCALED["std"])
TURN = "Transpose<perm=[0,3,1,2]>"
MODELS = {
    "nchw": (f"(float[1,3,12,16] x) => (y) {{ p = Identity(x) {BODY} }}", SCALED, NORMALISED.transpose(0, 3, 1, 2)),
    "nhwc": (f"(float[1,12,16,3] x) => (y) {{ p = {TURN}(x) {BODY} }}", SCALED, NORMALISED),
    "uint8": (f"(uint8[1,12,16,3] x) => (y) {{ f = Cast<to=1>(x) s = Mul(f, k) p = {TURN}(s) {BODY} }}", {}, PIXELS),
    "uint8 planes": (
        f"(uint8[1,3,12,16] x) => (y) {{ f = Cast<to=1>(x) p = Mul(k, f) {BODY} }}",
        {"bgr": True},
        PIXELS[..., ::-1].transpose(0, 3, 1, 2),
    ),
}


@pytest.mark.parametrize(
    ("name", "target"), [*((name, "ncnn") for name in MODELS), ("nchw", "rk3588"), ("uint8", "rk3588")]
)
def test_the_one_stage_takes_rgb_pixels(request, write_model, tmp_path, name, target):
    if target != "ncnn":
        request.getfixturevalue("toolkit")
    text, options, own = MODELS[name]
    model, photos = write_model(text, w=(8, 3, 3, 3), k=np.float32(0.01)), write_photos(tmp_path / "photos")
    done = npuport.convert(model, target=target, input="uint8", samples=photos, output=tmp_path / "out", **options)
    (stage,) = done.manifest.list_stages()
    assert (done.parity.verdict, stage.programs, stage.inputs[0].pixels) == ("pass", (), True)
    assert name == "uint8 planes" or done.manifest.macs == 41472  # The swap of the channels is in the weights.
    with npuport.load(done.path, strict=True) as port:
        assert [(each.dtype, each.shape) for each in port.inputs] == [("uint8", (1, 12, 16, 3))]
        expected = CpuEngine(model).run({"x": np.ascontiguousarray(own)})["y"]
        np.testing.assert_allclose(port.run({"x": PIXELS})["y"], expected, atol=0.02)
    assert "do not scale" in describe_image_input(done.manifest)[0]


def test_arrays_as_samples_and_plans(write_model, tmp_path):
    model = write_model(MODELS["nchw"][0], w=(8, 3, 3, 3))
    pixels = [np.asarray(make_photo(seed, (16, 12)))[None] for seed in range(4)]
    floats = [{"x": np.float32(each.transpose(0, 3, 1, 2) / 255)} for each in pixels]
    options = {"target": "ncnn", "output": tmp_path / "out"}
    for samples in (floats, [{"x": each} for each in pixels]):
        done = npuport.convert(model, input="uint8", std=[255], samples=samples, **options)
        assert np.array_equal(np.load(done.path / "golden/main/00.inputs.npz")["x"], pixels[0])
    with pytest.raises(InputError, match="Give the --mean and --std"):
        npuport.convert(model, input="uint8", samples=floats, **options)
    with pytest.raises(InputError, match="Pass --input uint8"):
        npuport.convert(model, samples=floats, plan=done.path, **options)
    with pytest.raises(InputError, match="only uint8"):
        npuport.convert(model, input="int8", **options)
    assert npuport.convert(model, input="uint8", std=[255], samples=floats, plan=done.path, **options).plan == done.plan


def test_without_the_flag_the_summary_suggests_it(write_model, tmp_path):
    model, photos = write_model(MODELS["nchw"][0], w=(8, 3, 3, 3)), write_photos(tmp_path / "photos")
    done = npuport.convert(model, target="ncnn", samples=photos, output=tmp_path / "out", **SCALED)
    takes, advice = describe_image_input(done.manifest)
    assert (
        takes
        == '"x" takes float32 BGR images of 16×12 in NCHW, stretched to that size, as (pixel - 100,120,140) / 50,60,70.'
    )
    assert "--input uint8" in advice
    assert done.manifest.format_version == 1
