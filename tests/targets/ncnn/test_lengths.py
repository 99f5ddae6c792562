"""Stages with axes whose sizes vary."""

import numpy as np
import pytest

from npuport.errors import NpuportError

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "at0": [0], "at1": [1], "at2": [2], "back": [-1]}


def at_lengths(result, *lengths, tolerance=1e-3):
    for length in lengths or (9, 16, 233):
        result.matches(tolerance, L=length, M=length // 2 + 3)
    return result


def test_convolutions_and_pools(lowered):
    body = """c = Conv<strides=[3]>(x, w) y = InstanceNormalization(c, g, g) y2 = ConvTranspose<strides=[2]>(c, v)
              y3 = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>(x) y4 = GlobalAveragePool(x)
              y5 = Conv<strides=[2], auto_pad="SAME_UPPER">(x, w) y6 = Resize<mode="linear">(x, , twice)
              y7 = MaxPool<kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER">(x)"""
    at_lengths(lowered("float[1,4,L] x", body, w=(8, 4, 3), v=(8, 4, 4), g=(8,), twice=np.float32([1, 1, 2])))


def test_pictures_of_any_size_in_any_batch(lowered):
    body = """c = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w) s = Shape<start=2>(x) h = Shape<end=2>(c)
              t = Concat<axis=0>(h, s) y = Resize<mode="linear">(c, , , t) f = Reshape(c, flat)
              y2 = Transpose<perm=[0,2,1]>(f) y3 = ArgMax<axis=2>(x)"""
    at_lengths(lowered("float[1,4,L,M] x", body, w=(8, 4, 3, 3), flat=[0, 0, -1]), 9, 16)
    at_lengths(lowered("float[M,4,6,L] x", body, w=(8, 4, 3, 3), flat=[0, 0, -1]), 9, 16)


def test_cutting_and_joining(lowered):
    body = """y = Slice(x, at1, back, at1) n = Shape<start=1, end=2>(x) h = Div(n, at2) y2 = Slice(x, h, n, at1)
              y3 = Concat<axis=1>(x, y2) y4 = Gather<axis=1>(x, back) y5 = Slice(x, at0, n, at1, at2)
              r = Mod(n, four) m = Sub(four, r) p = Concat<axis=0>(at0, at0, at0, at0, m, at0) q = Pad(x, p)
              y6 = Reshape(q, blocks) k = Neg(h) y7 = Slice(x, k, far, at1) y8 = Slice(x, at0, limit, at1)"""
    constants = {"four": [4], "blocks": [1, -1, 4, 6], "far": [2**63 - 1], "limit": [100], **NUMBERS}
    at_lengths(lowered("float[1,L,6] x", body, **constants), tolerance=0)


def test_tensors_made_from_sizes(lowered):
    body = """s = Shape(x) n = Gather(s, one) y = Range(zero, n, one) y2 = Gather(table, y) y3 = Cast<to=1>(s)
              u = Unsqueeze(n, at0) w = Concat<axis=0>(u, u) o = ConstantOfShape<value=float[1] {2}>(w)
              y4 = Trilu<upper=0>(o) t = Concat<axis=0>(u, at1, at1) y5 = Expand(x, t) y6 = Range(one, n, three)"""
    at_lengths(lowered("float[1,L,6] x", body, table=(300, 4), three=np.int64(3), **NUMBERS), tolerance=0)


def test_attention_and_recurrence(lowered):
    body = """q = MatMul(x, w) r = Reshape(q, heads) h = Transpose<perm=[0,2,1,3]>(r) t = Transpose<perm=[0,2,3,1]>(r)
              d = MatMul(h, t) a = Add(d, m) p = Softmax(a) y = MatMul(p, h) s = Transpose<perm=[1,0,2]>(x)
              y2 = LSTM<hidden_size=4>(s, wi, wr)"""
    constants = {"w": (8, 8), "heads": [1, -1, 2, 4], "wi": (1, 16, 8), "wr": (1, 16, 4)}
    assert {"SDPA", "LSTM"} <= set(at_lengths(lowered("float[1,L,8] x, float[L] m", body, **constants)).layers)


def test_sizes_that_the_model_cannot_take_are_refused(lowered):
    body = """n = Shape<start=1, end=2>(x) p = Slice(table, at0, n, at0) a = Add(x, p)
              t = Transpose<perm=[0,2,1]>(a) c = Conv(t, w) y = Mul(x, m)"""
    result = lowered("float[1,L,4] x, float[M,1] m", body + " y2 = Relu(c)", table=(100, 4), w=(2, 4, 5), **NUMBERS)
    result.matches(L=100, M=100).matches(L=5, M=5)
    for length, other in ((101, 101), (4, 4), (20, 21)):
        with pytest.raises(NpuportError, match="does not take inputs of these sizes"):
            result.run(result.feed(L=length, M=other))
