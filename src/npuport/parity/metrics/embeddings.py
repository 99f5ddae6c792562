"""The gate for embeddings: each one's direction and length, and which of the others is nearest to it."""

import numpy as np

from npuport.arrays import Array
from npuport.parity.metrics.detections import share_metric
from npuport.parity.record import Metric

# For a bundle in floats, and for one with INT8 layers.
LEAST_COSINE, MOST_LENGTH_ERROR, LEAST_AGREEMENT = (0.999, 0.98), (0.01, 0.05), (0.99, 0.9)
# A neighbor is as good as the nearest if it is behind by less than this share of the nearest's lead over the average.
TIE = (0.02, 0.1)


def _directions(rows: Array) -> Array:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def list_cosines(expected: Array, actual: Array) -> Array:
    return (_directions(expected.astype(np.float64)) * _directions(actual.astype(np.float64))).sum(1)


def compare_each(kind: str, expected: Array, actual: Array, in_int8: bool) -> list[Metric]:
    cosine, least = list_cosines(expected, actual).min(), LEAST_COSINE[in_int8]
    error = np.abs(np.linalg.norm(actual, axis=1) / np.maximum(np.linalg.norm(expected, axis=1), 1e-30) - 1).max()
    most = MOST_LENGTH_ERROR[in_int8]
    return [
        Metric(name=f"lowest cosine of {kind} embeddings", value=cosine, limit=least, passed=cosine >= least),
        Metric(name="largest error of their lengths", value=error, limit=most, passed=error <= most),
    ]


def compare_neighbors(name: str, queries: tuple[Array, Array], others: tuple[Array, Array], in_int8: bool) -> Metric:
    """Each pair has the original's embeddings and then the bundle's. Among the same set, none is its own neighbor."""
    before, after = (_directions(one) @ _directions(other).T for one, other in zip(queries, others, strict=True))
    if queries is others:
        before, after = (each[~np.eye(len(each), dtype=bool)].reshape(len(each), -1) for each in (before, after))
    loss = before.max(1) - np.take_along_axis(before, after.argmax(1)[:, None], 1)[:, 0]
    agreed = loss <= TIE[in_int8] * (before.max(1) - before.mean(1))
    return share_metric(name, int(agreed.sum()), len(agreed), LEAST_AGREEMENT[in_int8])
