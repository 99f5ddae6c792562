"""The real compiler and its simulator."""

import json

import numpy as np
import onnxruntime
import pytest
import torch

import npuport
from npuport import build_cache
from npuport.runtime.rockchip.chips import CHIPS

pytestmark = pytest.mark.usefixtures("toolkit")

SMALL = "(float[1, 3, 8, 12] x) => (y) { c = Conv<pads = [1, 1, 1, 1]>(x, w)  y = Relu(c) }"


def assert_right(bundle, model, sample):
    session = onnxruntime.InferenceSession(model)
    with npuport.load(bundle) as loaded:
        found = loaded.run(sample)
    for port, expected in zip(session.get_outputs(), session.run(None, sample), strict=True):
        assert (found[port.name].shape, found[port.name].dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found[port.name], expected, atol=0.02)


@pytest.mark.parametrize("chip", [name for name, chip in CHIPS.items() if chip.fp16])
def test_each_chip(chip, write_model, make_samples, tmp_path):
    model = write_model(SMALL, w=(8, 3, 3, 3))
    done = npuport.convert(model, target=chip, samples=make_samples(x=(1, 3, 8, 12)), output=tmp_path / "out")
    assert (done.parity.verdict, done.manifest.accelerated_share) == ("pass", 1)
    assert done.manifest.estimate.cycles > 0
    assert (tmp_path / "out" / done.manifest.stages[0].file).read_bytes().startswith(b"RKNN")


def test_the_callers_names_types_and_ranks_are_kept(write_model, make_samples, tmp_path):
    text = """(float[1, 3, 8, 12] "a/b:0", float gain, bool[1, 8, 8, 12] keep, int64[2] ids, float[3] unused)
        => (float[1, 8, 8, 12] y, int64[1, 1, 8, 12] best, float mean, float[2, 3] rows) {
        c = Conv<pads = [1, 1, 1, 1]>("a/b:0", w)  g = Mul(c, gain)  y = Where(keep, g, c)
        wide = Mul(c, spread)  best = ArgMax<axis = 1>(wide)
        mean = ReduceMean<keepdims = 0>(y)  rows = Gather(table, ids) }"""
    spread = np.float32([1, 0, 0, 0, 0, 0, 0, 0]).reshape(1, 8, 1, 1)
    model = write_model(text, w=(8, 3, 3, 3), table=(5000, 3), spread=spread)
    keep = np.random.default_rng(0).random((1, 8, 8, 12)) < 0.5
    shapes = {"a/b:0": (1, 3, 8, 12), "gain": (), "keep": keep, "ids": np.array([4099, 7]), "unused": (3,)}
    *samples, unseen = make_samples(5, **shapes)
    npuport.convert(model, target="rk3588", samples=samples, output=tmp_path / "out")
    assert_right(tmp_path / "out", model, {name: np.asarray(value) for name, value in unseen.items()})
    for path in (tmp_path / "out").rglob("*.*"):
        assert b"/npuport-" not in path.read_bytes() and bytes(tmp_path) not in path.read_bytes(), path


def test_a_shuffle_that_the_compiler_gets_wrong_is_not_published_wrong(write_model, make_samples, tmp_path):
    """Toolkit 2.5.0 merges the shuffle into the grouped Conv before it, with no error."""
    text = """(float[1, 16, 10, 10] x) => (y) {
        c = Conv<group = 2>(x, w)  g = Reshape(c, split)  t = Transpose<perm = [0, 2, 1, 3, 4]>(g)
        s = Reshape(t, whole)  y = Conv<group = 8>(s, v) }"""
    sizes = {"split": np.array([1, 2, 4, 10, 10]), "whole": np.array([1, 8, 10, 10])}
    model = write_model(text, w=(8, 8, 1, 1), v=(8, 1, 3, 3), **sizes)
    *samples, unseen = make_samples(5, x=(1, 16, 10, 10))
    done = npuport.convert(model, target="rk3588", samples=samples, output=tmp_path / "out")
    assert done.manifest.accelerated_share == 1
    assert_right(tmp_path / "out", model, unseen)
    plain = json.loads((tmp_path / "out/plan.json").read_text())
    plain["graphs"]["main"]["buckets"][0]["plan"] = {}
    (tmp_path / "plain.json").write_text(json.dumps(plain))
    with pytest.raises(npuport.PortError, match="answers differ"):
        npuport.convert(model, target="rk3588", samples=samples, output=tmp_path / "out", plan=tmp_path / "plain.json")


def test_a_live_module_in_buckets_and_verify(make_samples, tmp_path):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv1d(2, 8, 3), torch.nn.ReLU())
    samples = make_samples(3, input=(1, 2, 16))
    npuport.convert(module, target="rk3588", samples=samples, shapes={"input": (1, 2, (16, 32))}, output=tmp_path / "m")
    (sample,) = make_samples(1, seed=5, input=(1, 2, 21))
    with npuport.load(tmp_path / "m") as model:
        expected = module(torch.from_numpy(sample["input"])).detach()
        np.testing.assert_allclose(model.run(sample)["output"], expected, atol=0.01)
    assert npuport.verify(tmp_path / "m", make_samples(3, seed=9, input=(1, 2, 13))).verdict == "pass"
    huge = [{"input": sample["input"] * 1e6} for sample in samples]
    assert npuport.verify(tmp_path / "m", huge).verdict == "fail"


def test_the_cache_holds_a_build_by_its_content(write_model, make_samples, tmp_path, monkeypatch, toolkit):
    monkeypatch.delenv(build_cache.OFF_VARIABLE)
    monkeypatch.setattr(build_cache, "cache_folder", lambda: tmp_path / "cache")
    samples = make_samples(x=(1, 3, 8, 12))

    def built(name, weights, **options):
        model = write_model(SMALL, w=weights)
        done = npuport.convert(model, target="rk3588", samples=samples, output=tmp_path / name, **options)
        return (tmp_path / name / done.manifest.stages[0].file).read_bytes()

    first = built("first", (8, 3, 3, 3))
    with monkeypatch.context() as patch:
        patch.setattr("npuport.targets.rknn.build.Simulator", None)
        assert built("again", (8, 3, 3, 3), time_budget=900) == first
    assert built("other", np.ones((8, 3, 3, 3), np.float32)) != first
    build_cache.trim(0)
    assert list((tmp_path / "cache/builds").iterdir()) == []
