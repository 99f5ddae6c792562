"""The check on golden samples while a model loads: of another runtime version, and of the zero-copy calls."""

import shutil

import numpy as np
import pytest

from npuport.bundle.manifest import Wire
from tests.doubles.bundles import DOUBLE, Draft, graph, one_stage
from tests.doubles.golden import TRIALS, add_golden
from tests.doubles.rknn_files import Form, model_file
from tests.native.boards import record
from tests.native.building import Refusal, assert_same


@pytest.fixture
def feeds(make_samples):
    return make_samples(2, x=(1, 3))


@pytest.fixture
def expected(bundle, feeds):
    return record(bundle, feeds)


@pytest.fixture
def bundle(tmp_path):
    return one_stage(tmp_path / "bundle", device="npu")


@pytest.mark.parametrize("name", TRIALS)
def test_another_runtime_is_judged_as_in_python(programs, tmp_path, name):
    trial, draft = TRIALS[name], Draft(tmp_path / "bundle")
    shape = trial.original.shape[1:]
    output = Wire(name="y", dtype=trial.original.dtype.name, shape=shape, engine_dtype="float32")
    stage = draft.stage("g (float[1] x) => (float[1] y) { y = Neg(x) }", "npu", outputs=[output])
    cases = [[np.float32([number]), trial.device[number]] for number in range(2)]
    draft.files[stage.file] = model_file([Form((1,))], [Form(shape, "float32")], cases)
    bundle = trial.add_to(draft.publish(trial.task, main=graph([stage])))
    if trial.accepted:
        (warning,) = programs.load(bundle, RKNN_DOUBLE_VERSION="2.1.0")
        assert "runtime 2.1.0" in warning and "toolkit 2.3.2" in warning and "so it is used" in warning
    else:
        with pytest.raises(Refusal, match=r'3: .*runtime 2.1.0 .*golden outputs: "y": .*github.com/airockchip'):
            programs.load(bundle, RKNN_DOUBLE_VERSION="2.1.0")


def test_a_newer_runtime_is_tried_too(programs, bundle, feeds, expected):
    add_golden(bundle, feeds, expected)
    assert "so it is used" in programs.load(bundle, RKNN_DOUBLE_VERSION="2.10.0")[0]
    with pytest.raises(Refusal, match=r"3: .*runtime 2.10.0 .*rknn_run returned -1"):
        programs.load(bundle, RKNN_DOUBLE_VERSION="2.10.0", RKNN_DOUBLE_FAIL="rknn_run")


@pytest.mark.parametrize("mode", ["run", "memory"])
@pytest.mark.parametrize("absent", ["golden/main/01.outputs.npz", "parity.json"])
def test_without_golden_samples_only_an_older_runtime_is_refused(programs, bundle, feeds, expected, absent, mode):
    (add_golden(bundle, feeds, expected) / absent).unlink()
    assert programs.load(bundle, mode) == []
    assert "no golden samples here" in programs.load(bundle, mode, RKNN_DOUBLE_VERSION="2.10.0")[0]
    with pytest.raises(Refusal, match=r"3: .*runtime 2.1.0 .*An older runtime .*ship golden/"):
        programs.load(bundle, mode, RKNN_DOUBLE_VERSION="2.1.0")


def test_correct_zero_copy_calls_are_checked_once(programs, bundle, feeds, expected, calls):
    assert programs.load(add_golden(bundle, feeds, expected)) == []
    assert_same(programs.run(bundle, *feeds, *feeds, mode="threads", **calls.environment), expected * 2)
    assert (len(calls["rknn_init"]), len(calls["rknn_run"]), calls["rknn_inputs_set"]) == (1, 2 + 4 * 21, [])


@pytest.mark.parametrize("mode", ["run", "memory", "threads"])
def test_wrong_zero_copy_calls_give_way_to_the_copying_calls(programs, bundle, feeds, expected, mode):
    add_golden(bundle, feeds, expected)
    assert_same(programs.run(bundle, *feeds, *feeds, mode=mode, RKNN_DOUBLE_SCRAMBLE="1"), expected * 2)
    (warning,) = programs.load(bundle, RKNN_DOUBLE_SCRAMBLE="1")
    assert warning.startswith("warning: With zero-copy calls") and "copying calls" in warning


def test_replay_judges_the_calls_that_it_is_asked_for(programs, bundle, feeds, expected):
    add_golden(bundle, feeds, expected)
    assert programs.replay(bundle, RKNN_DOUBLE_SCRAMBLE="1")["verdict"] == "fail"
    assert programs.replay(bundle, "--no-zero-copy", RKNN_DOUBLE_SCRAMBLE="1")["verdict"] == "pass"
    assert programs.replay(bundle, RKNN_DOUBLE_VERSION="2.1.0")["verdict"] == "pass"


def test_every_bucket_is_checked(programs, tmp_path, make_samples):
    """The first bucket has one value, which is the same in reverse."""
    draft, feeds = Draft(tmp_path / "bundle"), [*make_samples(1, x=(1, 1)), *make_samples(1, x=(1, 3))]
    bundle = draft.publish(main=graph(*([draft.stage(DOUBLE.replace("1,3", size), "npu")] for size in ("1,1", "1,3"))))
    expected = record(bundle, feeds)
    add_golden(bundle, feeds, expected)
    assert_same(programs.run(bundle, *feeds, RKNN_DOUBLE_SCRAMBLE="1"), expected)
    shutil.rmtree(bundle / "golden")
    assert programs.run(bundle, feeds[1], RKNN_DOUBLE_SCRAMBLE="1")[0]["y"][0, 0] == expected[1]["y"][0, 2]


def test_a_device_that_is_wrong_either_way_is_refused(programs, bundle, feeds, expected):
    add_golden(bundle, feeds, expected[::-1])
    with pytest.raises(Refusal, match=r'1: On this device, graph "main" does not give the golden outputs'):
        programs.load(bundle)


def test_a_damaged_golden_file_is_not_taken_for_an_absent_one(programs, bundle, feeds, expected):
    (add_golden(bundle, feeds, expected) / "golden/main/00.outputs.npz").write_bytes(b"damaged")
    with pytest.raises(Refusal, match=r"2: .*does not have the hash"):
        programs.load(bundle)
