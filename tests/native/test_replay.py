"""The replay program gives the verdicts of the Python gate."""

import numpy as np
import pytest

from npuport.bundle.manifest import Wire
from npuport.bundle.task import TaskSpec
from npuport.parity.gate import compare
from npuport.parity.limits import limits_for
from tests.doubles.bundles import Draft, graph
from tests.doubles.golden import add_golden, rehash
from tests.doubles.rknn_files import Form, model_file
from tests.native.building import Refusal

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(30, 1, 200, 6))
# Coordinates beside scores.
BOXES = (RANDOM.random(NOISE.shape) * [640, 640, 640, 640, 1, 1]).astype(np.float32)
MASKS = RANDOM.choice(3, (30, 40, 40), p=[0.6, 0.397, 0.003])


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


CASES = {
    "exact": (BOXES[:2], BOXES[:2], "pass"),
    "rounded": (BOXES[:2], BOXES[:2].astype(np.float16), "pass"),
    "noisy": (NOISE[:2], NOISE[:2] + 0.03 * NOISE[2:4], "fail"),
    "scaled": (NOISE[:2], NOISE[:2] * 1.03, "fail"),
    "halved scores": (BOXES[:2], BOXES[:2] * [1, 1, 1, 1, 0.5, 1], "fail"),
    "noise on a small channel": (NOISE[:2] * [1, 1, 1, 1, 0.2, 0.01], None, "pass"),
    "zeros": (NOISE[:2], NOISE[:2] * 0, "fail"),
    "not zeros": (NOISE[:2] * 0, NOISE[:2], "fail"),
    "one NaN": (BOXES[:2], changed(BOXES[:2], (1, 0, 5, 5), np.nan), "fail"),
    "the same infinity": (*[changed(BOXES[:2], (1, 0, 5, 5), -np.inf)] * 2, "pass"),
    "tiny": (NOISE[:2] * 1e-6, NOISE[2:4] * 1e-6, "unproven"),
    "constant": (BOXES[[0, 0]], BOXES[[0, 0]], "unproven"),
    "one sample": (BOXES[:1], BOXES[:1], "unproven"),
    "mask": (MASKS, changed(MASKS, (0, 0, 0), 1), "pass"),
    "wrong mask": (MASKS[:2], changed(MASKS[:2], (0, 0), 1), "fail"),
    "one wrong mask of many": (MASKS, changed(MASKS, (0, slice(9)), 1 - MASKS[0, :9] % 2), "fail"),
    "lost class": (MASKS, MASKS % 2, "fail"),
}


def bundle_of(folder, expected, actual, precision="fp16", task=None):
    """The double returns `actual`, where the golden samples say `expected`."""
    draft, shape = Draft(folder), expected.shape[1:]
    output = Wire(name='y "1"', dtype=expected.dtype.name, shape=shape, engine_dtype="float32")
    stage = draft.stage("g (float[1] x) => (float[1] y) { y = Neg(x) }", "npu", outputs=[output])
    cases = [[np.float32([number]), answer] for number, answer in enumerate(actual)]
    draft.files[stage.file] = model_file([Form((1,))], [Form(shape, "float32")], cases)
    # In Fortran's order, as NumPy saves an array that was transposed.
    answers = [{output.name: np.asfortranarray(answer)} for answer in expected]
    return add_golden(draft.publish(task, main=graph([stage])), [{"x": x} for x, _ in cases], answers, precision)


def judged_alike(programs, folder, expected, actual, precision):
    actual = actual.astype(np.float32).astype(expected.dtype)
    pairs = [("", {"y": want}, {"y": got}) for want, got in zip(expected, actual, strict=True)]
    comparison = compare(pairs, limits_for(precision))
    report = programs.replay(bundle_of(folder, expected, actual, precision))
    figures = comparison.outputs[0].model_dump()
    for name, value in report["graphs"]["main"]["outputs"]['y "1"']["figures"].items():
        assert value is None or value == pytest.approx(figures[name], rel=1e-6, abs=1e-9)
    assert report["verdict"] == comparison.verdict
    return report["verdict"]


@pytest.mark.parametrize("case", CASES)
def test_seeded_faults(programs, tmp_path, case):
    expected, actual, verdict = CASES[case]
    actual = expected + 0.008 * NOISE[2:4] if actual is None else actual
    assert judged_alike(programs, tmp_path / "bundle", expected, actual, "fp16") == verdict


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_faults_near_the_limits(plain, tmp_path, precision):
    random, verdicts = np.random.default_rng(1), []
    for number in range(40):
        expected = NOISE[:2] * 10 ** random.uniform(-2, 1, 6) + random.normal(size=6)
        sizes = limits_for(precision).nrmse * 10 ** random.uniform(-1.5, 0.7, 6)
        verdicts.append(judged_alike(plain, tmp_path / str(number), expected, expected + sizes * NOISE[2:4], precision))
    assert min(verdicts.count("pass"), verdicts.count("fail")) >= 5


def test_a_detector_may_reorder_the_rows_that_it_picks(programs, tmp_path):
    task, order = TaskSpec(kind="detect", settings={"chooses": True, "outputs": ['y "1"']}), RANDOM.permutation(200)
    assert programs.replay(bundle_of(tmp_path / "a", BOXES[:2], BOXES[:2, :, order], task=task))["passed"]
    assert not programs.replay(bundle_of(tmp_path / "b", BOXES[:2], BOXES[:2, :, order]))["passed"]
    assert not programs.replay(bundle_of(tmp_path / "c", BOXES[:2], BOXES[:2, :, order // 2], task=task))["passed"]


def test_the_report_has_each_sample(programs, tmp_path):
    bundle = bundle_of(tmp_path / "bundle", NOISE[:2], changed(NOISE[:2], 1, NOISE[1] * 2))
    samples = programs.replay(bundle)["graphs"]["main"]["samples"]
    assert [sample["name"] for sample in samples] == ["golden/main/00", "golden/main/01"]
    assert [round(sample["outputs"]['y "1"']["nrmse"], 3) for sample in samples] == [0, 1]
    assert all(sample["milliseconds"].keys() == {"median", "least"} for sample in samples)
    status, text = programs.start("replay", bundle, "--runs", 3)
    assert status == 1
    assert "sample golden/main/01 has an NRMSE" in text
    assert text.endswith("ms of 3 calls\nverdict: fail\n")


def test_nothing_passes_without_samples(programs, tmp_path):
    bundle = bundle_of(tmp_path / "bundle", NOISE[:1], NOISE[:1])
    for flags in (["--runs", "-1"], ["--threads"], ["--quick"], ["again"]):
        with pytest.raises(Refusal, match="2: error: "):
            programs.replay(bundle, *flags)
    np.savez_compressed(bundle / "golden/main/00.inputs.npz", x=np.float32([0]))
    with pytest.raises(Refusal, match=r"2: .*not an uncompressed"):
        programs.replay(rehash(bundle))
    (bundle / "golden/main/00.inputs.npz").unlink()
    with pytest.raises(Refusal, match=r"2: .*no golden samples"):
        programs.replay(rehash(bundle))
