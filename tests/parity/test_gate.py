import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

from npuport.errors import PortError
from npuport.parity.gate import Comparison, compare
from npuport.parity.limits import limits_for

FP16, INT8 = limits_for("fp16"), limits_for("int8")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def judge(references, actuals, limits=FP16):
    pairs = enumerate(zip(references, actuals, strict=True))
    result = compare(((f"{n:02}", {"y": ours}, {"y": theirs}) for n, (ours, theirs) in pairs), limits)
    assert result.passed == (result.severity <= 1)
    assert Comparison.model_validate_json(json.dumps(result.model_dump(), allow_nan=False)) == result
    return result


def only_problem(result):
    assert result.verdict == "fail"
    (problem,) = result.problems
    return problem


def detections(rng, shape):
    """Four pixel coordinates, then sparse scores, along the last axis."""
    values = rng.uniform(0, 1, shape) ** (8 if shape[-2] > 1 else 0.5)
    values[..., :4] = rng.uniform(20, 640, (*shape[:-1], 4))
    return values.astype(np.float32)


def masks(rng, dtype, shape=(8, 200, 200)):
    labels = rng.integers(0, 2, shape)
    labels[:, :10, :15] = 7
    return labels.astype(dtype)


def test_figures_are_pooled_over_samples_of_any_shape(rng):
    references = [rng.normal(size=(n, 6)) * (n + 1) for n in (5, 0, 90, 1)]
    actuals = [values + rng.normal(size=values.shape) * 0.01 for values in references]
    result = judge(references, actuals)
    expected, found = np.concatenate(references).ravel(), np.concatenate(actuals).ravel()
    (output,) = result.outputs
    assert (result.verdict, result.samples, result.problems, output.equal) == ("pass", 4, (), None)
    assert 1 - output.cosine == pytest.approx(1 - expected @ found / np.linalg.norm(expected) / np.linalg.norm(found))
    assert output.nrmse == pytest.approx(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    assert output.max_error == np.abs(found - expected).max()


@pytest.mark.parametrize(("limits", "within", "beyond"), [(FP16, 0.0135, 0.0148), (INT8, 0.135, 0.148)])
def test_cosine_limit(rng, limits, within, beyond):
    reference, noise = rng.normal(size=(2, 8, 50, 50))
    assert judge(reference, reference + within * noise, limits).verdict == "pass"
    assert "cosine" in only_problem(judge(reference, reference + beyond * noise, limits))


@pytest.mark.parametrize(("limits", "within", "beyond"), [(FP16, 1.019, 1.021), (INT8, 1.149, 1.151)])
def test_nrmse_sees_the_gain_that_cosine_does_not(rng, limits, within, beyond):
    reference = rng.normal(size=(8, 50, 50))
    assert judge(reference, reference * within, limits).verdict == "pass"
    assert "NRMSE" in only_problem(judge(reference, reference * beyond, limits))


def test_allclose_passes_small_values_in_fp16_only(rng):
    reference = rng.normal(size=(4, 500)) * 2e-4
    actual = reference + rng.uniform(-9e-5, 9e-5, reference.shape)
    assert judge(reference, actual).verdict == "pass"
    assert not judge(reference, actual, INT8).passed
    assert not judge(reference, actual, limits_for("fp16", nrmse=0.01)).passed


def test_severity_ranks_noise_then_faults(rng):
    reference, noise = rng.normal(size=(2, 4, 30, 30))
    actuals = [reference + level * noise for level in (0, 1e-3, 1e-2, 0.1, 1, 1e30)]
    actuals += [[reference[0] * np.nan, *reference[1:]], reference * np.nan]
    severities = [judge(reference, actual).severity for actual in actuals]
    assert severities == sorted(set(severities))


def test_wrong_shape_fails_even_if_it_broadcasts(rng):
    reference = rng.normal(size=(3, 1, 5))
    assert "[5], and the reference's is [1, 5] (3 of 3" in only_problem(judge(reference, reference[:, 0]))


def test_missing_output_fails_and_extra_output_is_ignored():
    a, b = np.arange(3.0), np.ones(3)
    pairs = [("first", {"x": a, "y": a}, {"x": a, "y": a, "z": a}), ("second\udcff", {"x": b, "y": b}, {"x": b})]
    assert only_problem(compare(pairs, FP16)) == '"y": it is missing on sample second?'


@pytest.mark.parametrize(
    ("expected", "found", "passes"),
    [(1, np.nan, False), (7e4, np.inf, False), (np.inf, -np.inf, False), (np.nan, 0, False), (-np.inf, -65504, False)]
    + [(value, value, True) for value in (np.nan, np.inf, -np.inf)],
)
def test_nan_and_infinity_must_match(rng, expected, found, passes):
    reference = rng.normal(size=(3, 100))
    actual = reference.copy()
    reference[1, 5], actual[1, 5] = expected, found
    result = judge(reference, actual)
    assert result.verdict == "pass" if passes else "1 of 100 values on sample 01" in only_problem(result)


def test_matching_infinity_hides_no_other_error(rng):
    reference = rng.normal(size=(3, 100))
    reference[:, 0] = -np.inf
    assert not judge(reference, reference * 2).passed


def test_one_bad_sample_among_many(rng):
    reference = rng.normal(size=(100, 200))
    actual = reference.copy()
    actual[42] += rng.normal(size=200) * 0.12
    assert "sample 42 has an NRMSE" in only_problem(judge(reference, actual))


def test_a_quiet_sample_is_measured_against_all_samples(rng):
    reference = rng.normal(size=(4, 200))
    reference[0] *= 1e-4
    assert judge(reference, reference + rng.normal(size=reference.shape) * 1e-3).verdict == "pass"


@pytest.mark.parametrize("limits", [FP16, INT8], ids=["fp16", "int8"])
@pytest.mark.parametrize("gain", [0, 0.5])
@pytest.mark.parametrize("samples", [2, 16])
@pytest.mark.parametrize("shape", [(1, 300, 85), (100, 6), (1, 6)])
@pytest.mark.parametrize("channels_first", [False, True])
def test_dead_or_halved_score_beside_coordinates(rng, limits, gain, samples, shape, channels_first):
    reference = detections(rng, (samples, *shape))
    right = reference.astype(np.float16)
    wrong = right.copy()
    wrong[..., 4] *= gain
    if channels_first:
        reference, right, wrong = (values.swapaxes(-1, -2) for values in (reference, right, wrong))
    assert judge(reference, right, limits).verdict == "pass"
    assert f"channel 4 of axis {len(shape) - 1 - channels_first}" in only_problem(judge(reference, wrong, limits))


def test_dead_score_among_a_varying_number_of_detections(rng):
    references = [detections(rng, (n, 6)) for n in (3, 0, 40, 7)]
    assert "channel 5 of axis 1" in only_problem(judge(references, [v * [1, 1, 1, 1, 1, 0] for v in references]))


def test_rare_score_is_not_diluted_by_more_samples(rng):
    reference = detections(rng, (50, 1000, 5))
    reference[..., 4] = 1e-5
    reference[3, 17, 4] = 0.6
    assert "channel 4" in only_problem(judge(reference, reference * [1, 1, 1, 1, 0]))


def test_dead_channel_in_an_output_of_small_values(rng):
    reference = detections(rng, (4, 300, 6)) / 640 * 0.01
    reference[..., 4] *= 50
    reference[:, 1:, 4] = 0
    reference[:, 0, 4] = 0.002
    assert "channel 4" in only_problem(judge(reference, reference * [1, 1, 1, 1, 0, 1], INT8))


def test_scores_quantised_on_the_scale_of_coordinates(rng):
    reference = detections(rng, (8, 300, 85))
    step = 640 / 255
    result = judge(reference, np.rint(reference / step) * step, INT8)
    assert result.outputs[0].cosine > 0.9999
    assert "and 80 more fail" in only_problem(result)


@pytest.mark.parametrize(("limits", "level"), [(FP16, 0.008), (INT8, 0.11)], ids=["fp16", "int8"])
@pytest.mark.parametrize("samples", [1, 2, 4, 16])
@pytest.mark.parametrize("shape", [(1, 1000), (1, 40, 384), (1, 64, 7, 7)])
@pytest.mark.parametrize("kind", ["logits", "relu", "offsets"])
def test_noise_alone_fails_no_channel(rng, limits, level, samples, shape, kind):
    reference = rng.normal(size=(samples, *shape)) * 5
    if kind == "offsets":
        reference += rng.normal(size=shape) * (50 if limits is FP16 else 30)
    actual = reference + rng.normal(size=reference.shape) * level * np.sqrt(np.mean(reference**2))
    if kind == "relu":
        reference, actual = np.maximum(reference, 0), np.maximum(actual, 0)
    assert judge(reference, actual, limits).passed


def test_tiny_probabilities_may_flush_to_zero(rng):
    reference = np.exp(rng.normal(size=(8, 1, 1000)) * 6)
    reference /= reference.sum(-1, keepdims=True)
    assert judge(reference, reference.astype(np.float16)).verdict == "pass"
    assert judge(reference, np.rint(reference * 255) / 255, INT8).verdict == "pass"


def test_int8_allows_one_noisy_anchor_with_few_samples(rng):
    reference = rng.normal(size=(2, 3000, 20))
    actual = reference + rng.normal(size=reference.shape) * 0.1
    actual[:, 7] += rng.normal(size=(2, 20)) * 0.7
    assert judge(reference, actual, INT8).passed
    assert not judge(reference, actual, INT8.model_copy(update={"channel_chance": 0})).passed


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, bool])
@pytest.mark.parametrize(("limits", "allowed"), [(FP16, 5), (INT8, 30)])
def test_share_of_equal_values(rng, dtype, limits, allowed):
    reference = rng.integers(0, 2, (10, 100))
    for wrong in (allowed, allowed + 1):
        actual = reference ^ (np.arange(1000) < wrong).reshape(10, 100)
        result = judge(reference.astype(dtype), actual.astype(dtype), limits)
        assert (result.passed, result.outputs[0].equal) == (wrong == allowed, (1000 - wrong) / 1000)


def test_large_integers_are_compared_exactly():
    reference = 2**60 + np.arange(4).reshape(2, 2)
    assert judge(reference, reference + 1).outputs[0].equal == 0


def test_one_bad_mask_among_many(rng):
    reference = rng.integers(0, 2, (100, 40, 40))
    actual = reference.copy()
    actual[9, :10] ^= 1
    assert "sample 09 has 75.0%" in only_problem(judge(reference, actual))


@pytest.mark.parametrize("limits", [FP16, INT8], ids=["fp16", "int8"])
def test_lost_or_invented_class(rng, limits):
    labels = masks(rng, np.int64)
    without = np.where(labels == 7, 0, labels)
    assert "class 7 has an IoU of 0.00" in only_problem(judge(labels, without, limits))
    assert "class 7 has an IoU of 0.00" in only_problem(judge(without, labels, limits))


def test_lost_class_in_a_small_int8_mask(rng):
    labels = rng.integers(0, 2, (4, 32, 32))
    labels[:, :5, :5] = 2
    assert "class 2" in only_problem(judge(labels, labels % 2, INT8))


def test_a_few_stray_pixels_are_no_class(rng):
    labels = masks(rng, np.int64)
    actual = labels.copy()
    actual[0, 50, :10] = 3
    assert judge(labels, actual).verdict == "pass"


def test_lost_class_in_a_mask_of_floats(rng):
    labels = masks(rng, np.float32) + 100
    labels[labels == 107] = 102
    assert "class 102" in only_problem(judge(labels, np.minimum(labels, 101)))
    labels = masks(rng, np.float32) * 30 + 30
    assert judge(labels, labels * 0.993, INT8).verdict == "pass"


def test_an_offset_does_not_hide_an_error_as_large_as_the_variation(rng):
    places = (rng.normal(size=(16, 1, 2)) * [0.02, 0.03] + [48.8566, 122.3522]).astype(np.float32)
    result = judge(places, places.astype(np.float16))
    assert result.verdict == "fail" and result.outputs[0].cosine > 0.9999999
    assert "by which it varies over the samples" in result.problems[0]
    wide = places + rng.normal(size=places.shape)
    assert judge(wide, wide.astype(np.float16)).verdict == "pass"


def test_nor_does_a_varying_column_beside_the_one_with_the_offset(rng):
    rows = (rng.normal(size=(8, 20, 3)) * [0.03, 5, 5] + [122.35, 0, 0]).astype(np.float32)
    assert "channel 0 of axis 1 has an RMS error" in only_problem(judge(rows, rows.astype(np.float16)))


def test_a_class_that_is_all_but_certain_on_every_sample_may_round(rng):
    small = 10 ** rng.uniform(-5, -4, (8, 1, 1))
    scores = np.concatenate([1 - small, small], -1).astype(np.float32)
    assert judge(scores, scores.astype(np.float16)).passed


@pytest.mark.parametrize(("limits", "noise"), [(FP16, 0.002), (INT8, 0.02)], ids=["fp16", "int8"])
def test_a_quiet_sample_is_judged_at_its_own_scale_down_to_a_floor(rng, limits, noise):
    def with_level(level):
        reference = rng.normal(size=(6, 4000)) * np.array([1, 1, level, 1, 1, 1])[:, None]
        return reference, reference + rng.normal(size=reference.shape) * noise

    assert "sample 02 has an NRMSE" in only_problem(judge(*with_level(0.01), limits))
    assert judge(*with_level(0.3), limits).passed
    silent, noisy = with_level(0)
    assert judge(silent, silent + (noisy - silent) / 4, limits).passed


def test_a_sparse_sample_is_not_a_quiet_one(rng):
    maps = (rng.uniform(size=(6, 4000)) < 0.3) * rng.uniform(0.5, 1, (6, 4000))
    maps[2] = np.arange(4000) == 7
    assert judge(maps, maps + rng.normal(size=maps.shape) * 0.003).passed


@pytest.mark.parametrize("others", [np.random.Generator.normal, lambda rng, size: rng.integers(0, 9, size)])
def test_ids_in_a_float_output_must_not_change(rng, others):
    rows = others(rng, size=(8, 16, 5)).astype(np.float32)
    rows[..., 0] = rng.integers(0, 6000, (8, 16))
    assert "holds whole numbers" in only_problem(judge(rows, rows.astype(np.float16)))
    rows[..., 0] %= 2048
    assert judge(rows, rows.astype(np.float16)).verdict == "pass"


def test_a_row_that_is_clipped_to_whole_numbers_is_no_column_of_ids(rng):
    images = rng.uniform(0, 255, (8, 16, 16))
    images[:, 0] = rng.choice([0, 255], (8, 16))
    assert judge(images, images - 0.8, INT8).passed


def test_a_rounded_picture_is_no_mask(rng):
    picture = rng.integers(0, 255, (2, 64, 64)).astype(np.float32)
    assert judge(picture, picture + rng.integers(0, 2, picture.shape)).verdict == "pass"


@pytest.mark.parametrize(
    ("references", "actuals", "reason"),
    [
        ([np.arange(5.0)] * 3, None, "the same on all 3 samples"),
        ([np.zeros(n, int) for n in (2, 3)], None, "the same on all 2 samples"),
        ([np.full(2, np.nan)] * 2, None, "the same on all 2 samples"),
        ([np.arange(5.0)], None, "the one sample"),
        ([np.zeros((0, 6))] * 2, None, "empty on every sample"),
        ([np.array(1000.0), np.array(1000.2)], [np.array(1000.0)] * 2, "while the original's varies"),
        ([np.array(2e-5), np.array(5e-5)], [np.array(0.0), np.array(1e-9)], "zeros would pass too"),
    ],
)
def test_unproven(references, actuals, reason):
    result = judge(references, actuals or references)
    assert (result.verdict, result.passed, result.outputs[0].unproven) == ("unproven", True, True)
    assert reason in result.problems[0]


def test_a_wrong_constant_fails():
    assert "all zeros" in only_problem(judge(np.zeros((2, 3)), np.ones((2, 3))))


def test_nothing_to_compare_is_no_pass():
    with pytest.raises(PortError, match="nothing to compare"):
        compare([], FP16)


def test_memory_does_not_grow_with_samples(rng):
    def peak(count):
        tracemalloc.start()
        samples = (rng.normal(size=(100, 200 + n)) for n in range(count))
        compare((("s", {"y": values}, {"y": values}) for values in samples), FP16)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(30) < 1.5 * peak(3)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_values_give_a_sound_record_and_match_themselves(data):
    shape = data.draw(st_numpy.array_shapes(min_dims=0, min_side=0, max_side=3))
    dtypes = st.sampled_from(["float16", "float32", "float64", "int64", "uint8", "bool"])
    reference, actual = (data.draw(st_numpy.arrays(dtypes, (2, *shape))) for _ in range(2))
    before = reference.tobytes(), actual.tobytes()
    judge(reference, actual, data.draw(st.sampled_from([FP16, INT8])))
    assert judge(reference, reference).passed
    assert (reference.tobytes(), actual.tobytes()) == before
