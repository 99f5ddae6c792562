"""What format versions 1 to 6 wrote must open in every later release. These files are never made again."""

import json
from pathlib import Path

import numpy as np
import pytest

import npuport
from npuport.bundle.folder import read_bundle
from npuport.recipes.recordings import babble
from npuport.runtime.cpu import CpuEngine
from npuport.runtime.model import Model
from npuport.tasks.speech import transcribe
from npuport.workflows.export import export
from tests.stored.surface import list_surface

STORED = Path(__file__).with_name("version_1")
BUNDLE = STORED / "bundle"
WITH_PROGRAMS = Path(__file__).with_name("version_2") / "bundle"
WITH_PIXELS = Path(__file__).with_name("version_3") / "bundle"
WITH_SHARED_FILE = Path(__file__).with_name("version_4") / "bundle"
WITH_CACHED_DECODER = Path(__file__).with_name("version_5") / "whisper"
WITH_ROUNDED_CROP = Path(__file__).with_name("version_6") / "bundle"


def test_the_bundle_gives_its_golden_answers():
    inputs, expected = (dict(np.load(BUNDLE / f"golden/main/00.{side}.npz")) for side in ("inputs", "outputs"))
    with npuport.load(BUNDLE) as model:
        assert [stage.device for stage in model.manifest.stages] == ["ncnn", "cpu"]
        np.testing.assert_allclose(model.run(inputs)["y"], expected["y"], atol=0.02)
    assert npuport.verify(BUNDLE).verdict == "pass"


def test_the_bundle_with_programs_gives_its_golden_answers():
    bundle = read_bundle(WITH_PROGRAMS)
    (stage,) = bundle.manifest.graphs["main"].buckets[0].stages
    assert (bundle.manifest.format_version, stage.device, len(stage.programs)) == (2, "npu", 2)
    inputs, expected = (dict(np.load(bundle.file(f"golden/main/00.{side}.npz"))) for side in ("inputs", "outputs"))
    # The simulator would need the toolkit release that built it.
    with Model(bundle.manifest, lambda stage: CpuEngine(bundle.file(stage.source), optimise=False)) as model:
        np.testing.assert_allclose(model.run(inputs)["y"], expected["y"], atol=0.02)


def test_the_bundle_that_takes_pixels_gives_its_golden_answers():
    with npuport.load(WITH_PIXELS) as model:
        assert (model.manifest.format_version, model.inputs[0].dtype) == (3, "uint8")
    assert npuport.verify(WITH_PIXELS).verdict == "pass"


def test_the_bundle_whose_buckets_share_a_file_gives_its_golden_answers(toolkit):
    manifest = read_bundle(WITH_SHARED_FILE).manifest
    assert (manifest.format_version, [stage.file for stage in manifest.stages]) == (4, ["main.0.rknn"] * 2)
    assert npuport.verify(WITH_SHARED_FILE).verdict == "pass"


def test_the_bundle_with_a_rounded_crop_cuts_where_torchvision_does():
    """Of 7 columns it takes 2 to 5. With the columns 1 to 4, the score would be 0.825."""
    with npuport.load(WITH_ROUNDED_CROP) as model:
        best = npuport.classify(model, (np.arange(84).reshape(4, 7, 3) * 37 % 256).astype(np.uint8))[0]
        assert (model.manifest.format_version, best.label, best.score) == (6, "right", pytest.approx(0.879, abs=0.002))
        assert "crop_rounds" not in model.manifest.task.picture.model_copy(update={"crop_rounds": False}).model_dump()
    assert npuport.verify(WITH_ROUNDED_CROP).verdict == "pass"


@pytest.mark.parametrize(("target", "plan"), [("ncnn", BUNDLE), ("rk3588", STORED / "rk3588.plan.json")])
def test_the_plan_replays(request, target, plan, make_samples, tmp_path):
    if target != "ncnn":
        request.getfixturevalue("toolkit")
    options = {"target": target, "precision": "int8", "samples": make_samples(8, x=(1, 3, 8, 8)), "plan": plan}
    done = npuport.convert(BUNDLE / "source/main.original.onnx", output=tmp_path / "out", **options)
    assert (done.parity.verdict, done.manifest.int8_share) == ("pass", 1)
    assert [step.rule for step in done.plan.graphs["main"].buckets[0].plan.rewrites] == ["fold", "balance"]


def test_the_rknn_bundle_opens_and_is_exported_in_one_piece(toolkit, tmp_path):
    """Its last two nodes are on the CPU for speed, which its plan says in words only."""
    assert npuport.verify(STORED / "rk3588").verdict == "pass"
    file, _, parity = export(STORED / "rk3588", tmp_path / "model.rknn")
    assert file.stat().st_size and json.loads(parity.read_text())["reference"] == "onnxruntime"


@pytest.mark.parametrize("bundle", [STORED / "whisper", WITH_CACHED_DECODER])
def test_a_whisper_bundle_transcribes(bundle):
    assert npuport.verify(bundle).verdict == "pass"
    with npuport.load(bundle) as model:
        assert transcribe(model, babble(1, 16000)[:12000], language="en").text == "fftpmmmmmmmm"
        assert model.manifest.format_version == int(bundle.parent.name[-1])


def test_a_whisper_plan_keeps_its_decoder_on_the_cpu(tmp_path):
    options = {"target": "ncnn", "exact": True, "plan": STORED / "whisper", "output": tmp_path / "out"}
    done = npuport.convert(STORED / "whisper-model", **options)
    assert (done.parity.passed, [stage.device for stage in done.manifest.stages]) == (True, ["cpu", "ncnn"])


def test_all_that_a_release_has_offered_is_still_there():
    offered, present = set(json.loads(Path(__file__).with_name("surface.json").read_text())), set(list_surface())
    assert not offered - present
    assert not present - offered, "Add the new entries: python -m tests.stored.surface > tests/stored/surface.json"
