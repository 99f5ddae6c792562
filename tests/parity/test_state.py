import numpy as np
import pytest

from npuport.parity.gate import compare
from npuport.parity.limits import limits_for
from npuport.parity.state import drift, find_state

FP16 = limits_for("fp16")
FRAME, STATE, PICTURE, MASK = (1, 257), (2, 1, 64), (1, 3, 32, 32), (1, 1, 32, 32)


def tensors(shapes):
    rng = np.random.default_rng(list("".join(shapes).encode()))
    return {name: rng.normal(size=v).astype("f4") if isinstance(v, tuple) else v for name, v in shapes.items()}


@pytest.mark.parametrize(
    "state",
    [
        {"state": "stateN"},
        {"h": "hn", "c": "cn"},
        {"h0": "hn", "c0": "cn"},
        {"h_in": "h_out", "c_in": "c_out"},
        {"conv_cache": "conv_cache_out", "tra_cache": "tra_cache_out"},
        {"cached_key_0": "new_cached_key_0", "cached_key_1": "new_cached_key_1"},
        {"in_cache0": "out_cache0", "in_cache1": "out_cache1"},
        {"past_key_values.0.key": "present.0.key", "past_key_values.0.value": "present.0.value"},
        {"past_0": "present_0", "past_1": "present_1"},
        {"r1i": "r1o", "r2i": "r2o"},
        {"input_3": "tf_op_layer_stack_2"},
    ],
    ids=lambda state: next(iter(state)),
)
def test_state_is_found(state):
    inputs = {"input_2": FRAME, **dict.fromkeys(state, STATE), "sr": np.array(16000)}
    outputs = {"y": FRAME, **dict.fromkeys(reversed(state.values()), STATE)}
    assert find_state(tensors(inputs), tensors(outputs)) == state


def test_a_cache_may_be_the_last_frame():
    inputs = tensors({"x": FRAME, "x_cache": FRAME})
    assert find_state(inputs, {**tensors({"y": FRAME}), "x_cache_out": inputs["x"]}) == {"x_cache": "x_cache_out"}
    assert find_state(inputs, {**tensors({"y": FRAME}), "x_cache_out": inputs["x_cache"]}) == {}


def test_named_state_may_come_first_or_look_like_a_picture():
    assert find_state(tensors({"h": MASK, "x": PICTURE}), tensors({"y": PICTURE, "hn": MASK})) == {"h": "hn"}


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        pytest.param({"state": STATE}, {"state_out": STATE, "y": FRAME}, id="only input"),
        pytest.param({"a": PICTURE, "b": PICTURE}, {"y": PICTURE, "z": FRAME}, id="two images"),
        pytest.param({"a": PICTURE, "b": (1, 3, 16, 16)}, {"y": (1, 3, 16, 16), "z": FRAME}, id="two sizes"),
        pytest.param({"a": PICTURE, "b": MASK}, {"y": PICTURE, "z": MASK}, id="unnamed mask"),
        pytest.param({"a": FRAME, "mask": STATE}, {"y": FRAME, "mask_out": STATE}, id="named mask"),
        pytest.param({"a": (1, 20, 80), "b": (1, 20)}, {"y": FRAME, "z": (1, 20)}, id="weights by frame"),
        pytest.param({"a": FRAME, "b": np.ones((1, 20), "f4")}, {"y": FRAME, "z": (1, 20)}, id="ones"),
        pytest.param({"a": FRAME, "x_lens": np.array([9])}, {"y": FRAME, "x_lens_out": np.array([4])}, id="lengths"),
        pytest.param({"a": PICTURE, "box": (1, 4)}, {"y": MASK, "z": (1, 4)}, id="box"),
        pytest.param({"a": FRAME, "b": STATE}, {"y": STATE}, id="only output"),
        pytest.param({"a": FRAME, "b": STATE, "d": STATE}, {"y": STATE, "z": STATE}, id="ambiguous"),
        pytest.param({"a": FRAME, "past": STATE}, {"y": FRAME, "present": (2, 2, 64)}, id="growing"),
        pytest.param({"hidden_states": STATE, "t": FRAME}, {"hidden_states_out": STATE, "z": (1,)}, id="block"),
        pytest.param({"x": STATE, "encoder_hidden_states": STATE}, {"y": STATE}, id="context"),
        pytest.param(
            {"ids": np.array([[1]]), "encoder_hidden_states": np.full(STATE, 0.3)},
            {"logits": FRAME, "encoder_last_hidden_state": np.full(STATE, 0.3)},
            id="context that is passed through",
        ),
    ],
)
def test_other_inputs_are_not_state(inputs, outputs):
    assert find_state(tensors(inputs), tensors(outputs)) == {}


class Integrator:
    def __init__(self, decay, shape=(8,)):
        self.decay, self.shape, self.seen = decay, shape, []

    def run(self, inputs):
        assert inputs["h"].shape == (8,)
        self.seen.append(inputs)
        state = inputs["h"] * self.decay + inputs["x"]
        return {"y": state * 2, "hn": state.reshape(self.shape)}


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    return [{"x": rng.uniform(size=8), "h": rng.normal(size=8)} for _ in range(3)]


def test_drift_fails_an_error_that_single_steps_pass(samples):
    reference, leaky = Integrator(0.999), Integrator(0.997)
    assert compare((("s", reference.run(feed), leaky.run(feed)) for feed in samples), FP16).verdict == "pass"
    assert drift(reference, leaky, samples, {"h": "hn"}, FP16).verdict == "fail"


def test_drift_cycles_through_samples_on_each_runners_own_state(samples):
    reference, actual = Integrator(0.9), Integrator(0.9001)
    result = drift(reference, actual, samples, {"h": "hn"}, FP16)
    assert (result.verdict, result.samples) == ("pass", 100)
    for runner in (reference, actual):
        assert all(feed["x"] is samples[step % 3]["x"] for step, feed in enumerate(runner.seen))
        np.testing.assert_array_equal(runner.seen[1]["h"], samples[0]["h"] * runner.decay + samples[0]["x"])


def test_drift_stops_at_state_that_cannot_be_fed_back(samples):
    result = drift(Integrator(0.9), Integrator(0.9, (2, 4)), samples, {"h": "hn"}, FP16)
    assert (result.verdict, result.samples) == ("fail", 1)
