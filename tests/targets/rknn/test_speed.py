"""What the real compiler would hand to the CPU, or fail on, stays on the NPU."""

import numpy as np
import pytest

import npuport

pytestmark = pytest.mark.usefixtures("toolkit")


def convert(write_model, make_samples, folder, sizes, middle, channels=8, **weights):
    text = f"(float{list(sizes)} x) => (y) {{ c = Conv(x, first)  a = Relu(c)  {middle}  y = Conv(z, last) }}"
    point = (1,) * (len(sizes) - 2)
    model = write_model(text, opset=19, first=(8, 8, *point), last=(8, channels, *point), **weights)
    done = npuport.convert(model, target="rk3588", samples=make_samples(2, x=sizes), output=folder / "out")
    assert ([stage.device for stage in done.manifest.stages], done.manifest.accelerated_share) == (["npu"], 1)
    return done.manifest.estimate.round_trips, [step.rule for step in done.plan.graphs["main"].buckets[0].plan.rewrites]


@pytest.mark.parametrize(
    ("rule", "sizes", "middle", "weights"),
    [
        ("average_counts", (1, 8, 16, 16), "z = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)", {}),
        ("max_by_halves", (1, 8, 16, 16), "m = ReduceMin(c, k)  z = Mul(a, m)", {"k": np.array([1])}),
        ("tile_as_concat", (1, 8, 16, 16), "z = Tile(a, k)", {"k": np.array([1, 1, 2, 2])}),
    ],
)
def test_a_rewrite_saves_the_trip(write_model, make_samples, tmp_path, rule, sizes, middle, weights):
    assert convert(write_model, make_samples, tmp_path, sizes, middle, **weights) == (0, [rule])


@pytest.mark.parametrize(("rows", "columns", "expected"), [(1100, 8, (0, ["wide_transpose"])), (8, 1100, (1, []))])
def test_a_trip_is_saved_only_where_that_saves_time(write_model, make_samples, tmp_path, rows, columns, expected):
    # With long rows, each of the rewrite's two Transposes takes about as long as the one on the CPU.
    middle = "z = Transpose<perm=[0,2,1,3]>(a)"
    assert convert(write_model, make_samples, tmp_path, (1, 8, rows, columns), middle, rows) == expected


def test_an_upsampling_stride_that_overflows_a_register(write_model, make_samples, tmp_path):
    middle = "z = ConvTranspose<strides=[10], pads=[5,5]>(a, w)"
    assert convert(write_model, make_samples, tmp_path, (1, 8, 20), middle, w=(8, 8, 20))[1] == ["long_upsampling"]


@pytest.mark.parametrize(("length", "rules"), [(20000, ["long_conv"]), (50000, [])])
def test_a_strided_filter_on_a_waveform_needs_no_repair(write_model, make_samples, tmp_path, length, rules):
    model = write_model(f"(float[1,1,{length}] x) => (y) {{ y = Conv<strides=[5]>(x, w) }}", opset=19, w=(16, 1, 10))
    done = npuport.convert(model, target="rk3588", samples=make_samples(2, x=(1, 1, length)), output=tmp_path / "out")
    plan = done.plan.graphs["main"].buckets[0].plan
    assert ([step.rule for step in plan.rewrites], plan.cpu, len(plan.repairs)) == (rules, (), len(rules))


def test_a_pad_before_a_conv_needs_no_repair(write_model, make_samples, tmp_path):
    pads = np.array([0, 4, 0, 0, 0, 4, 1, 1])
    assert convert(write_model, make_samples, tmp_path, (1, 8, 16, 16), "z = Pad(a, k)", 16, k=pads) == (0, [])


def test_speed_is_still_looked_at_after_a_crash_is_repaired(write_model, make_samples, tmp_path):
    middle = "t = Tile(a, k)  z = ConvTranspose<strides=[16,16], pads=[8,8,8,8]>(t, w)"
    weights = {"k": np.array([1, 1, 2, 2]), "w": (8, 8, 32, 32)}
    found = convert(write_model, make_samples, tmp_path, (1, 8, 2, 2), middle, **weights)
    assert found == (0, ["transposed_as_conv", "tile_as_concat"])


def test_a_patch_embedding_computes_only_its_own_results(write_model, make_samples, tmp_path):
    model = write_model("(float[1,3,128,128] x) => (y) { y = Conv<strides=[16,16]>(x, w) }", w=(192, 3, 16, 16))
    done = npuport.convert(model, target="rk3588", samples=make_samples(2, x=(1, 3, 128, 128)), output=tmp_path / "out")
    # As it is, the compiler takes 2.6 million.
    assert done.manifest.estimate.cycles < 200_000
    assert (done.manifest.macs, done.manifest.accelerated_share) == (192 * 3 * 128 * 128, 1)


def test_a_residual_gate_saves_a_pass(write_model, make_samples, tmp_path):
    middle = "g = GlobalAveragePool(a)  s = Sigmoid(g)  p = Mul(a, s)  z = Add(a, p)"
    assert convert(write_model, make_samples, tmp_path, (1, 8, 64, 64), middle) == (0, ["residual_gate"])


def test_a_stage_too_small_to_pay_for_its_call_joins_its_cpu_neighbours(write_model, make_samples, tmp_path):
    text = """(float[1,16,32,32] x) => (y) { c = Conv(x, w)  g = GlobalAveragePool(c)  f = Flatten(g)
        [first] a = Atan(f)  [tiny] m = MatMul(a, v)  [last] y = Atan(m) }"""
    model, samples = write_model(text, w=(16, 16, 3, 3), v=(16, 16)), make_samples(2, x=(1, 16, 32, 32))
    done = npuport.convert(model, target="rk3588", samples=samples, output=tmp_path / "out")
    assert [stage.device for stage in done.manifest.stages] == ["npu", "cpu"]


def test_a_softmax_over_a_vocabulary_runs_on_the_cpu(write_model, make_samples, tmp_path):
    model = write_model("(float[1,4,16] x) => (y) { m = MatMul(x, w)  y = Softmax(m) }", w=(16, 8200))
    done = npuport.convert(model, target="rk3588", samples=make_samples(2, x=(1, 4, 16)), output=tmp_path / "out")
    assert ([stage.device for stage in done.manifest.stages], done.manifest.accelerated_share) == (["npu", "cpu"], 1)


def test_a_saved_pass_does_not_make_its_readers_count_as_slow(write_model, make_samples, tmp_path):
    middle = """g = GlobalAveragePool(a)  s = Sigmoid(g)  p = Mul(a, s)  r = Add(a, p)
        u = Resize<mode="nearest">(r, , twice)  t = ConvTranspose<strides=[2,2]>(u, up)  z = Add(t, offset)"""
    weights = {"twice": np.float32([1, 1, 2, 2]), "up": (8, 8, 2, 2), "offset": (1, 8, 1, 1)}
    rules = ["residual_gate", "affine_into_transposed"]
    assert convert(write_model, make_samples, tmp_path, (1, 8, 32, 32), middle, **weights) == (0, rules)
