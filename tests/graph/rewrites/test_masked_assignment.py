import numpy as np
import pytest
import torch

import npuport

RULE = "masked_assignment"
WEIGHTS = {"zero": np.float32(0), "value": np.float32([7]), "row": np.float32([1, 2, 3, 4])}


def assignment(mask="Greater(m, zero)", sizes=(2, 3, 4), value="value", settings=""):
    rest = "[4]" if len(sizes) == 2 else "[]"
    return f"""g (float[2,3,4] x, float{list(sizes)} m) => (y) {{
        mask = {mask}  places = NonZero(mask)  indices = Transpose(places)
        count = Shape<end=1>(indices)  rest = Constant<value=int64[{3 - len(sizes)}] {{{rest[1:-1]}}}>()
        sizes = Concat<axis=0>(count, rest)  updates = Expand({value}, sizes)
        y = ScatterND{settings}(x, indices, updates) }}"""


@pytest.mark.parametrize("case", [{}, {"sizes": (2, 3)}, {"mask": "Relu(m)"}])
def test_numbers(rules, case):
    rules.rewrites(RULE, assignment(**case), weights=WEIGHTS, gone=("NonZero", "ScatterND"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ({"sizes": (2, 3), "value": "row"}, "more than one value"),
        ({"sizes": (2, 1, 4)}, "sizes of the first axes"),
        ({"settings": '<reduction="add">'}, "does not assign"),
    ],
)
def test_refusals(rules, case, reason):
    rules.declines(RULE, assignment(**case), reason, weights=WEIGHTS)


def test_flags_are_left_alone(rules):
    text = assignment().replace("float[2,3,4] x", "bool[2,3,4] x")
    rules.declines(RULE, text, "no Where for its type", weights=WEIGHTS | {"value": np.array([True])})


class Assigning(torch.nn.Sequential):
    def forward(self, x):
        y = self[0](x)
        y[x > 0.5] = 0
        return self[1](y)


@pytest.mark.parametrize("target", ["rk3588", "ncnn"])
def test_what_pytorch_exports_stays_in_one_stage(make_samples, tmp_path, toolkit, target):
    torch.manual_seed(0)
    model = Assigning(torch.nn.Conv2d(8, 8, 1), torch.nn.Conv2d(8, 8, 1))
    done = npuport.convert(model, target=target, samples=make_samples(2, x=(1, 8, 4, 4)), output=tmp_path / "out")
    assert len(done.manifest.stages) == 1
