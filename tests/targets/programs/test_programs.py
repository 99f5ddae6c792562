"""Programs of built-in operators, against ONNX Runtime."""

import numpy as np
import pytest

from npuport.bundle.manifest import Stage
from npuport.errors import InputError
from npuport.runtime.cpu import CpuEngine
from npuport.runtime.pipeline import Pipeline
from npuport.runtime.steps import KERNELS
from npuport.targets.programs import NoProgram
from tests.targets.programs.cases import CASES, FEED, write_case


class Idle:
    def run(self, inputs):
        return {}


def run(program, feed):
    stage = Stage(name="stage", device="npu", file="stage.rknn", inputs=(), outputs=(), epilogue=program)
    return Pipeline([(stage, Idle())]).run(feed)


@pytest.mark.parametrize("name", CASES)
def test_a_program_computes_what_onnx_runtime_does(name, tmp_path):
    path, program = write_case(tmp_path, *CASES[name])
    actual = run(program, FEED)
    for output, expected in CpuEngine(path, optimise=False).run(FEED).items():
        assert (actual[output].dtype, actual[output].shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual[output].astype(float), expected.astype(float), rtol=1e-5, atol=1e-5)


def test_the_cases_use_every_built_in_operator(tmp_path):
    assert {step.op for case in CASES.values() for step in write_case(tmp_path, *case)[1].steps} == KERNELS.keys()


@pytest.mark.parametrize(
    ("text", "weights", "op", "reason"),
    [
        ("r = Relu(x) y = Atan(r)", {}, "Atan", "lacks this operator"),
        ("i = ArgMax(x) y = Div(i, k)", {"k": np.int64(2)}, "Div", "computes with int64"),
        ("i = ArgMax(x) y = Max(i, k)", {"k": np.int64(2**24 + 1)}, "Max", "float32 cannot hold"),
        ("y = Cast<to = 2>(x)", {}, "Cast", "can wrap around"),
        ("y, z = LayerNormalization(x, k)", {"k": np.ones(6, np.float32)}, "LayerNormalization", "its first output"),
        ("y = MatMul(x, k)", {"k": np.ones((6, 2**18), np.float32)}, "MatMul", "exceed 4 MB"),
    ],
)
def test_a_node_that_a_program_would_get_wrong_is_named(text, weights, op, reason, tmp_path):
    with pytest.raises(NoProgram, match=reason) as refusal:
        write_case(tmp_path, text, weights)
    assert refusal.value.node.op_type == op


def test_an_index_outside_its_axis_is_refused(tmp_path):
    _, program = write_case(tmp_path, "i = Cast<to = 7>(x) y = Gather(k, i)", {"k": np.float32([1, 2, 3])})
    with pytest.raises(InputError, match="The index 3 is outside an axis of size 3"):
        run(program, {"x": np.full_like(FEED["x"], 3)})
