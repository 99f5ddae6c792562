"""A runtime whose version is not the toolkit's is tried on golden samples at load."""

import sys

import numpy as np
import pytest

import npuport
from npuport import InputError, MissingError
from npuport.bundle.manifest import Wire
from tests.doubles.bundles import DOUBLE, Draft, graph, one_stage
from tests.doubles.golden import TRIALS, add_golden
from tests.doubles.rknnlite import Board


@pytest.fixture
def board(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "scipy.optimize", None)  # A board has no SciPy.
    return lambda **fields: Board(**fields).install(monkeypatch, tmp_path)


@pytest.fixture
def bundle(tmp_path, make_samples):
    feeds = make_samples(2, x=(1, 3))
    return add_golden(one_stage(tmp_path / "bundle", device="npu"), feeds, [{"y": 2 * feed["x"]} for feed in feeds])


@pytest.mark.parametrize("name", TRIALS)
def test_the_bundles_own_limits_decide(board, tmp_path, caplog, name):
    trial, draft = TRIALS[name], Draft(tmp_path / "bundle")
    output = Wire(name="y", dtype=trial.original.dtype.name, shape=trial.original.shape[1:], engine_dtype="float32")
    stage = draft.stage("g (float[1] x) => (float[1] y) { y = Identity(x) }", "npu", outputs=[output])
    bundle = trial.add_to(draft.publish(trial.task, main=graph([stage])))
    device = board(runtime="2.1.0", after_inference=lambda outputs: [np.float32(trial.device[int(outputs[0][0])])])
    if trial.accepted:
        npuport.load(bundle).close()
        (warning,) = caplog.messages
        assert "runtime 2.1.0" in warning and "toolkit 2.3.2" in warning and "so it is used" in warning
    else:
        with pytest.raises(MissingError, match=r'(?s)runtime 2\.1\.0.*golden outputs: "y": .*github.com/airockchip'):
            npuport.load(bundle)
    assert not device.live


@pytest.mark.parametrize("versions", [{"runtime": "2.0.0b0"}, {"runtime": "2.10.0"}, {"reports_version": False}])
def test_an_older_a_newer_and_an_unknown_runtime_are_all_tried(board, bundle, caplog, versions):
    device = board(**versions)
    with npuport.load(bundle) as model:
        assert [each["y"][0, 0] for each in model.map([{"x": np.ones((1, 3))}] * 6)] == [2] * 6
    assert len(caplog.messages) == 1 and "so it is used" in caplog.text
    for fault, problem in ((lambda outputs: [-outputs[0]], "cosine"), (lambda outputs: None, "failed to run")):
        device.after_inference = fault
        with pytest.raises(MissingError, match=problem):
            npuport.load(bundle)


def test_the_toolkits_own_runtime_is_not_tried(board, bundle, caplog):
    board(before_inference=lambda *_: pytest.fail("The model was run."))
    npuport.load(bundle).close()
    assert not caplog.messages


@pytest.mark.parametrize("absent", ["golden/main/*.outputs.npz", "parity.json"])
def test_without_golden_samples_only_an_older_runtime_is_refused(board, bundle, caplog, absent):
    for path in bundle.glob(absent):
        path.unlink()
    device = board(runtime="2.10.0")
    npuport.load(bundle).close()
    assert "no golden samples here" in caplog.text
    device.runtime = "2.1.0"
    with pytest.raises(MissingError, match=r"(?s)An older runtime .*copy golden/ and parity.json"):
        npuport.load(bundle)


def test_a_damaged_golden_file_is_not_taken_for_an_absent_one(board, bundle):
    board(runtime="2.10.0")
    (bundle / "golden/main/00.outputs.npz").write_bytes(b"damaged")
    with pytest.raises(InputError, match="does not have the hash"):
        npuport.load(bundle)


def test_an_npu_stage_that_the_trial_did_not_reach_is_refused_each_time(board, tmp_path):
    board(runtime="2.1.0")
    draft, feed = Draft(tmp_path / "bundle"), {"x": np.ones((1, 4), np.float32)}
    bundle = draft.publish(main=graph([draft.stage(DOUBLE)], [draft.stage(DOUBLE.replace("1,3", "1,4"), "npu")]))
    with npuport.load(bundle) as model:
        for _ in range(2):
            with pytest.raises(MissingError, match="An older runtime"):
                model.run(feed)
