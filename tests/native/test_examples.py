"""The C++ examples give the results of the Python tasks."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import npuport
from npuport import recipes
from npuport.bundle.task import PicturePreparation, TaskSpec
from npuport.recipes.recordings import babble
from npuport.sources import Request
from npuport.tasks.decoding import Decoding
from npuport.tasks.detect import detect
from npuport.tasks.generation import open_generator
from npuport.tasks.speech import Transcript, listen, transcribe
from tests.doubles.bundles import one_stage
from tests.doubles.golden import rehash
from tests.doubles.model_specs import publish_on_cpu
from tests.doubles.yolo import assert_same_detections
from tests.native.building import (
    ENGINES,
    EXAMPLES,
    HERE,
    SANITIZERS,
    WARNINGS,
    Programs,
    Refusal,
    compile_project,
    succeed,
)
from tests.native.detectors import Board, photos, to_nv12, to_yuyv
from tests.recipes.ocr.conftest import networks, pages, render  # noqa: F401
from tests.recipes.speech.conftest import clips, whisper_folder  # noqa: F401
from tests.recipes.text.conftest import TEXTS, save_bart

pytestmark = pytest.mark.native


@pytest.fixture(scope="module")
def examples(sanitized, tmp_path_factory):
    app, sdk = (sanitized.folder.with_name(name) for name in ("app", "sdk"))
    settings = {"APP": app, "RKNN_SDK": sdk, "NPUPORT_REPLAY": "OFF", "CMAKE_CXX_FLAGS": f"{WARNINGS} {SANITIZERS}"}
    settings |= {"CMAKE_UNITY_BUILD": "ON", **ENGINES}
    return Programs(compile_project(EXAMPLES / "cpp", tmp_path_factory.mktemp("examples"), **settings))


def speech(seed, seconds):
    wave = np.concatenate([babble(seed + turn, 16000)[:16000] for turn in range(int(seconds) + 1)])
    return (wave[: int(seconds * 16000)] * 32767).astype("<i2")


def heard_alike(examples, bundle, sound):
    *partial, final = examples.start("ctc", bundle, stdin=sound.tobytes())[1].splitlines()
    with npuport.load(bundle) as model:
        assert final == "final:   " + Transcript.of(each for each in listen(model, sound) if each.final).text
    return partial, final.removeprefix("final:   ")


def test_ctc_with_state(examples, tones):
    partial, text = heard_alike(examples, *tones)
    assert text == "hello to the east"
    assert len(partial) > 3
    assert examples.start("ctc", tones[0]) == (0, "final:   \n")
    with pytest.raises(Refusal, match=r"2: .*WAV file"):
        examples.start("ctc", tones[0], stdin=b"RIFF" + bytes(100))


@pytest.mark.parametrize(
    ("front_end", "width", "stride"),
    [
        ("waveform:normalize=1", 1, 320),
        ("mfcc:bins=30,normalize=1,log=db,preemphasis=0.97", 13, 2),
        ("logmel:bins=20,normalize=1,scale=slaney,fft=512,window=401,center=0,low=50,high=7000", 20, 4),
    ],
)
def test_ctc_in_windows(examples, write_model, clips, tmp_path, front_end, width, stride):  # noqa: F811
    # Which token wins depends on the length that the model is told.
    body = f"n = Cast<to=1>(length)  s = Sin(n)  z = Mul(x, s)  y = Conv<strides=[{stride}]>(z, w)"
    text = f"(float[b,{width},t] x, int64[b] length) => (float[b,5,u] y) {{ {body} }}"
    (tmp_path / "tokens.txt").write_text("a\nb\nc\n|\n<blank>\n")
    options = {"task": "ctc", "tokens": tmp_path / "tokens.txt", "front_end": front_end, "lengths": [1.4]}
    request = Request(write_model(text, w=(5, width, stride)), clips, **options)
    bundle = publish_on_cpu(recipes.build_spec(request, "rk3588", "fp16", tmp_path), tmp_path / "bundle")
    for seconds in (0.7, 5.3):
        assert len(heard_alike(examples, bundle, speech(3, seconds))[1]) > 2 * seconds


def test_whisper(examples, whisper_folder, clips, tmp_path):  # noqa: F811
    model_spec = recipes.build_spec(Request(whisper_folder, clips, exact=True), "rk3588", "fp16", tmp_path)
    bundle = publish_on_cpu(model_spec, tmp_path / "bundle")
    with npuport.load(bundle) as model:
        for sound, language in ((speech(1, 1.5), []), (speech(2, 0.8), ["ko"]), (speech(3, 2), ["en"])):
            expected = transcribe(model, sound, language=next(iter(language), None)).text
            assert examples.start("whisper", bundle, *language, stdin=sound.tobytes())[1].strip() == expected != ""
    assert examples.start("whisper", bundle, stdin=bytes(9000)) == (0, "\n")
    with pytest.raises(Refusal, match=r"2: .*at most 2 seconds"):
        examples.start("whisper", bundle, stdin=speech(1, 2.1).tobytes())
    with pytest.raises(Refusal, match=r'2: .*no language "xx"'):
        examples.start("whisper", bundle, "xx")


@pytest.mark.parametrize("version", [1, 5])
def test_a_stored_whisper_bundle(examples, version):
    sound = (babble(1, 16000)[:12000] * 32767).astype("<i2").tobytes()
    assert (
        examples.start("whisper", HERE.parent / f"stored/version_{version}/whisper", "en", stdin=sound)[1]
        == "fftpmmmmmmmm\n"
    )


@pytest.mark.parametrize("target", ["ncnn", "rk3588"])
def test_generate(examples, tmp_path, target):
    config = {"num_beams": 3, "repetition_penalty": 1.3, "eos_token_id": [1, 8, 20], "min_new_tokens": 2}
    folder = save_bart(tmp_path / "bart", 64, **config)
    options = {"samples": TEXTS[:4], "max_tokens": 10, "lengths": [24]}
    if target == "ncnn":
        done = npuport.convert(
            folder, target=target, output=tmp_path / "bundle", precision="auto", fp16_arithmetic=False, **options
        )
        assert done.manifest.graphs["decoder"].int8_share > 0.5
    else:
        publish_on_cpu(recipes.build_spec(Request(folder, **options), target, "fp16", tmp_path), tmp_path / "bundle")
    with npuport.load(tmp_path / "bundle") as model:
        for text in TEXTS:
            found = examples.start("generate", tmp_path / "bundle", *open_generator(model).tokenizer.encode(text).ids)[
                1
            ]
            assert tuple(map(int, found.split())) == npuport.generate(model, text).tokens != ()
    for tokens, message in (([5] * 25, "from 1 to 24"), ([32], "no token 32")):
        with pytest.raises(Refusal, match=f"2: .*{message}"):
            examples.start("generate", tmp_path / "bundle", *tokens)


@pytest.mark.parametrize("target", ["ncnn", "rk3588"])
def test_ocr(examples, networks, pages, tmp_path, target):  # noqa: F811
    sizes = {"imgsz": [512, 768], "lengths": [192, 384], "exact": True} if target == "rk3588" else {}
    spec = recipes.build_spec(Request(samples=pages, **sizes, **networks), target, "fp16", tmp_path)
    if reference := spec.graphs["detector"].source.eager:
        reference.close()
    bundle = publish_on_cpu(spec, tmp_path / "bundle", dynamic=not sizes)
    images = [render().rotate(6, fillcolor="white"), render().rotate(90, expand=True), Image.new("RGB", (40, 40))]
    for image in images:
        image.save(stream := io.BytesIO(), "PPM")
        found = json.loads(examples.start("ocr", bundle, stdin=stream.getvalue())[1])["lines"]
        with npuport.load(bundle) as model:
            expected = npuport.ocr(model, image)
        assert [line["text"] for line in found] == [line.text for line in expected]
        assert len(found) == 3 * (image is not images[-1])
        np.testing.assert_allclose([line["corners"] for line in found], [line.corners for line in expected], atol=1)


RANDOM = np.random.default_rng(0)
# A 32×48 input has 24 cells at a stride of 8, and 6 at 16.
SCORES, LOGITS = RANDOM.random((1, 30, 3)), RANDOM.normal(size=(1, 30, 24))
CENTRES = RANDOM.random((1, 30, 4)) * [48, 32, 15, 15] + [0, 0, 15, 15]
CORNERS = np.dstack([CENTRES[..., :2] - CENTRES[..., 2:] / 2, CENTRES[..., :2] + CENTRES[..., 2:] / 2])
CLASSES, NMS, CELLS = RANDOM.integers(-1, 4, (1, 30, 1)), {"iou": 0.45}, {"iou": 0.45, "strides": (8, 16)}
HEADS = [
    ("grid", [np.dstack([LOGITS[..., :4], SCORES[..., :1] ** 0.3, SCORES])], {"centres": True, **CELLS}),
    ("objectness", [np.dstack([CENTRES, SCORES[..., :1] ** 0.3, SCORES])], {"centres": True, **NMS}),
    ("joined", [np.dstack([CENTRES, SCORES]).swapaxes(1, 2)], {"centres": True, "transposed": True, **NMS}),
    ("pair", [CORNERS / 48, LOGITS[..., :4]], {"normalised": True, "activation": "softmax", "background": 3}),
    ("pair", [CORNERS, LOGITS[..., :2]], {"activation": "sigmoid", "every_class": True}),
    ("distributions", [SCORES[:, :24], SCORES[:, 24:], LOGITS[:, :24], LOGITS[:, 24:]], CELLS),
    ("table", [np.dstack([CLASSES, SCORES[..., :1], CORNERS])[0]], {"columns": (2, 1, 0)}),
    ("lists", [CORNERS, SCORES[..., 0], CLASSES[..., 0]], {}),
]


def detected_alike(examples, bundle, pictures, tolerance):
    stream = io.BytesIO()
    for picture in pictures:
        picture.save(stream, "PPM")
    lines = examples.start("detect", bundle, stdin=stream.getvalue())[1].splitlines()
    with npuport.load(bundle) as model:
        for picture, line in zip(pictures, lines, strict=True):
            expected = sorted((each.label, *each.box, each.score) for each in detect(model, picture))
            found = sorted((each["label"], *each["box"], each["score"]) for each in json.loads(line)["detections"])
            assert len(found) == len(expected) > 2
            for got, wanted in zip(found, expected, strict=True):
                assert got == pytest.approx(wanted, abs=tolerance)


def detector(folder, model, decoding, **preparation):
    picture = PicturePreparation(input="x", sizes=[(32, 48)], **preparation)
    task = TaskSpec(kind="detect", picture=picture, labels=['a "cat"', "dog"], settings=decoding.model_dump())
    bundle = one_stage(folder / "bundle", f"g {model[0]}", task=task)
    (bundle / "stage0.onnx").write_bytes(model[1].read_bytes())
    return rehash(bundle)


@pytest.mark.parametrize(("layout", "arrays", "settings"), HEADS)
def test_detection_layouts(examples, write_model, tmp_path, layout, arrays, settings):
    names = [f"y{at}" for at in range(len(arrays))]
    outputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in zip(names, arrays, strict=True))
    text = f"(float[1,3,32,48] x) => ({outputs}) {{ {' '.join(f'{name} = Identity(w{name})' for name in names)} }}"
    file = write_model(text, **{f"w{name}": np.float32(array) for name, array in zip(names, arrays, strict=True)})
    bundle = detector(tmp_path, (text, file), Decoding(head="h", layout=layout, outputs=names, **settings))
    detected_alike(examples, bundle, [Image.new("RGB", (101, 77))], 0.01)


@pytest.mark.parametrize(
    "preparation",
    [
        {"letterbox": "corner", "resample": "linear", "bgr": True, "std": [255]},
        {"letterbox": "centre", "resample": "linear", "std": [255]},
        {"resample": "bilinear", "mean": [-10, 0, 20], "std": [300, 280, 260]},
    ],
)
def test_pictures_are_prepared_alike(examples, write_model, tmp_path, preparation):
    """Each score is 2 more than a value of the input."""
    text = """(float[1,3,32,48] x) => (float[96,4] boxes, float[96,3] scores) {
        boxes = Identity(b) p = MaxPool<kernel_shape=[1,1], strides=[4,4]>(x) f = Reshape(p, flat)
        t = Transpose(f) scores = Add(t, two) }"""
    corners = np.float32(np.arange(96)[:, None] * [0.2, 0, 0.2, 0] + [0, 0, 25, 32])
    file = write_model(text, b=corners, flat=[3, 96], two=np.float32(2))
    decoding = Decoding(head="h", layout="pair", outputs=["boxes", "scores"], every_class=True)
    bundle = detector(tmp_path, (text, file), decoding, **preparation)
    noise = (RANDOM.integers(0, 256, (*size, 3), np.uint8) for size in ((75, 131), (21, 23), (32, 48)))
    detected_alike(examples, bundle, list(map(Image.fromarray, noise)), 0.006)
    for data, cause in ((b"\xff\xd8\xff", "8-bit PPM"), (b"P6 9 9 255 abc", "cut short")):
        with pytest.raises(Refusal, match=f"2: .*{cause}"):
            examples.start("detect", bundle, stdin=data)


@pytest.mark.parametrize("planar", [False, True])
def test_detect_reads_a_camera_until_it_is_unplugged(examples, tmp_path, planar):
    frames, seen = zip(*((to_nv12 if planar else to_yuyv)(image) for image in photos((96, 64))), strict=True)
    board = Board(tmp_path, "pose", seen)
    (tmp_path / "frames").write_bytes(b"".join(each.tobytes().ljust(16384) for each in frames))
    succeed("g++", "-shared", "-fPIC", HERE / "fake_camera.cpp", "-o", tmp_path / "camera.so")
    environment = {"LD_PRELOAD": str(tmp_path / "camera.so"), "FAKE_CAMERA": str(tmp_path / "frames")}
    environment |= {
        "ASAN_OPTIONS": "exitcode=99:verify_asan_link_order=0",
        **({"FAKE_CAMERA_PLANAR": "1"} if planar else {}),
    }
    status, text = examples.start("detect", board.bundle, 0.3, "/dev/video-fake", **environment)
    assert status == 2
    for line, expected in zip(text.splitlines(), board.expected, strict=True):
        assert_same_detections(json.loads(line)["detections"], expected)


def test_detect_reads_a_video_through_ffmpeg(examples, tmp_path):
    """A script stands in for ffmpeg, and gives the file that follows -i as it is."""
    board = Board(tmp_path, "segment", images := photos((150, 90), 9))
    with (video := tmp_path / "a; b.mp4").open("wb") as file:
        for image in images:
            Image.fromarray(image).save(file, "PPM")
    (tmp_path / "ffmpeg").write_text('#!/bin/sh\nwhile [ "$1" != -i ]; do shift; done\nexec /bin/cat "$2"\n')
    (tmp_path / "ffmpeg").chmod(0o755)
    lines = examples.start("detect", board.bundle, 0.3, video, PATH=str(tmp_path))[1].splitlines()
    for line, expected in zip(lines, board.expected, strict=True):
        assert_same_detections(json.loads(line)["detections"], expected)
    with pytest.raises(Refusal, match=r"(?s)2: .*cannot read the video"):
        examples.start("detect", board.bundle, 0.3, tmp_path / "absent.mp4", PATH=str(tmp_path))
