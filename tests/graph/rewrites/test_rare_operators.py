import re

import numpy as np
import pytest

ROW = np.float32([0.5, -1, 2])


@pytest.mark.parametrize(
    ("outputs", "node", "weights"),
    [
        ("y, m, s", "LayerNormalization(x, w, w)", {"w": ROW}),
        ("y", "CenterCropPad<axes = [0, 1]>(x, w)", {"w": np.int64([5, 1])}),
        ("y", "NegativeLogLikelihoodLoss<ignore_index = 1>(x, w)", {"w": np.int64([[0, 3, 1], [2, 2, 0]])}),
        ("y, p", 'SoftmaxCrossEntropyLoss<reduction = "sum">(x, w)', {"w": np.int64([[0, 3, 1], [2, 2, 0]])}),
    ],
)
def test_operators_by_their_definition(rules, outputs, node, weights):
    text = f"g (float[2,4,3] x) => ({outputs}) {{ {outputs} = {node} }}"
    rules.rewrites("by_definition", text, weights=weights, gone=[re.split("[<(]", node)[0]])


def test_a_layer_norm_whose_statistics_are_not_read_stays(rules):
    text = "g (float[2,3] x) => (y) { y, m = LayerNormalization(x, w) }"
    rules.declines("by_definition", text, "not read", weights={"w": ROW})


def test_a_batch_norm_in_training_mode(rules):
    text = "g (float[2,3,4,5] x) => (y, m, v) { y, m, v = BatchNormalization<training_mode = 1>(x, s, b, u, w) }"
    weights = {"s": ROW, "b": -ROW, "u": ROW / 2, "w": ROW**2}
    rules.rewrites("batch_statistics", text, weights=weights, gone=["BatchNormalization"])


@pytest.mark.parametrize(
    ("blocks", "settings"), [(30, "strides = [1, 1]"), (6, "strides = [2, 3], dilations = [2, 1], pads = [1, 0, 0, 0]")]
)
def test_col2im(rules, blocks, settings):
    text = f"g (float[2,12,{blocks}] x) => (y) {{ y = Col2Im<{settings}>(x, image, block) }}"
    rules.rewrites("col2im", text, weights={"image": np.int64([7, 7]), "block": np.int64([2, 3])}, gone=["Col2Im"])


def test_hardmax_marks_the_first_of_equal_values(rules):
    feed = {"x": np.float32([[1, 3, 3], [2, 2, 0]])}
    rules.rewrites("hardmax", "g (float[2,3] x) => (y) { y = Hardmax(x) }", feed=feed, gone=["Hardmax"])


@pytest.mark.parametrize("kind", ["add", "mul", "max", "min"])
@pytest.mark.parametrize(
    ("node", "indices"), [("ScatterND<", [[3], [0], [3]]), ("ScatterElements<axis = 1, ", [[1, 1], [0, -1], [0, 0]])]
)
def test_scatters_that_combine(rules, kind, node, indices):
    text = f'g (float[4,2] x, float[3,2] u) => (y) {{ y = {node}reduction = "{kind}">(x, i, u) }}'
    rules.rewrites("constant_scatter", text, weights={"i": np.int64(indices)}, gone=["ScatterND", "ScatterElements"])


@pytest.mark.parametrize(
    ("node", "indices"),
    [
        ("ScatterElements<axis = 1>(x, i, u)", np.int64([[1, 2], [0, -1]])),
        ("Compress<axis = 0>(x, i)", np.array([False, True, True])),
        ("Compress(x, i)", np.array([False, True, False, False, True])),
        ("ReverseSequence<batch_axis = 0, time_axis = 1>(x, i)", np.int64([4, 1, 3])),
        ("ReverseSequence(x, i)", np.int64([3, 2, 1, 2])),
    ],
)
def test_other_choices_by_constant_indices(rules, node, indices):
    text = f"g (float[3,4] x, float[2,2] u) => (y) {{ y = {node} }}"
    rules.rewrites("constant_indices", text, weights={"i": indices}, gone=[re.split("[<(]", node)[0]])


@pytest.mark.parametrize("nodes", ["y, z = Dropout(x)", "y, empty, z = Split<axis = 1>(x, sizes)"])
def test_outputs_without_data(rules, nodes):
    text = f"g (float[2,4] x) => (y, z) {{ {nodes} }}"
    rules.rewrites("idle_outputs", text, weights={"sizes": np.int64([3, 0, 1])}, gone=["Dropout"])
