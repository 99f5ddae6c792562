"""Tries a board's NPU runtime on a bundle's golden samples, when its version is not the toolkit's.

The gate's limits are for all samples together, and a correct INT8 bundle can miss them on two. So the figures that
parity.json has recorded can widen them, by the constants below. An integer output may have as many unequal values as in
the conversion, down to the limit for one sample. A detector that selects its own rows may give them in any order, and
other rows in place of a tenth of those that are not padding. The C++ runtime's src/load_check.cpp follows the same
rules.
"""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.bundle.folder import Bundle
from npuport.bundle.paths import GoldenSample, list_golden
from npuport.errors import MissingError, PortError
from npuport.npz import read_npz
from npuport.parity.alignment import MOST_ROWS, has_selection_ops
from npuport.parity.gate import OutputFigures, compare
from npuport.parity.limits import Limits
from npuport.parity.record import PARITY, read_parity
from npuport.runtime.model import Model
from npuport.runtime.rockchip.device import check_driver, check_versions
from npuport.runtime.rockchip.versions import advise_runtime, describe_difference

# One or two samples may have this many times the NRMSE that the conversion saw on all its samples together,
SPREAD = 8
# but no more than this many times the limit.
MOST_WIDENING = 3
# How far a device's largest error may exceed the largest that the conversion saw.
ERROR_MARGIN = 1.5
# An output is too small to judge if it stays below this share of the largest error that the conversion saw.
QUIET = 0.1
# The share of a detector's rows that rounding may replace with others of a near-equal score.
REPLACED_ROWS = 0.1


log = logging.getLogger(__name__)


class RuntimeTrial:
    """Learns the runtime's version as a model opens its NPU stages, and then decides whether that model may be used."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._versions: tuple[str, str] | None = None
        self._loaded = False

    def note_versions(self, report: str, toolkit: str) -> None:
        if self._versions is None:
            check_driver(report)
            # Only a later bucket has an NPU stage, so the replay at load did not reach the NPU.
            if self._loaded:
                check_versions(report, toolkit)
            self._versions = report, toolkit

    def decide(self, model: Model) -> None:
        """Warn if another version of the runtime gives the golden outputs, and refuse it if it does not."""
        self._loaded = True
        if self._versions is None or not (difference := describe_difference(*self._versions)):
            return
        graphs = self._bundle.manifest.graphs
        on_npu = [name for name, g in graphs.items() if any(s.device == "npu" for b in g.buckets for s in b.stages)]
        samples = {graph: _find_samples(self._bundle, graph) for graph in on_npu}
        if not all(samples.values()):
            check_versions(*self._versions)
            return
        for graph, names in samples.items():
            if problem := next(_find_mismatches(self._bundle, model, graph, names), None):
                raise MissingError(
                    f"{difference} On it, graph {graph!r} does not give the golden outputs: {problem}\n"
                    f"  {advise_runtime(self._versions[1])}"
                )
        log.warning("%s It gives the bundle's golden outputs, so it is used.", difference)


def _find_samples(bundle: Bundle, graph: str) -> list[GoldenSample]:
    """The golden samples that are here with all that is needed to judge them. A board's copy may lack them."""
    present = {name for name in bundle.manifest.files if (bundle.folder / name).is_file()}
    return [each for each in list_golden(bundle.manifest, graph) if {PARITY, each.inputs, each.outputs} <= present]


def _find_mismatches(bundle: Bundle, model: Model, graph: str, samples: Sequence[GoldenSample]) -> Iterator[str]:
    try:
        answers = list(_replay_first_bucket(bundle, model, graph, samples))
    except PortError as error:
        yield str(error)
        return
    parity = read_parity(bundle)
    limits, conversion = parity.graphs[graph].limits or parity.limits, parity.graphs[graph].comparison
    recorded = {output.name: output for output in conversion.outputs}
    for found in compare(answers, limits).outputs:
        if found.passed:
            continue
        if seen := recorded.get(found.name):
            alone = [(sample, {found.name: expected[found.name]}, actual) for sample, expected, actual in answers]
            peak = max(np.abs(expected[found.name], dtype=float).max(initial=0) for _, expected, _ in answers)
            if compare(alone, _widen_limits(limits, seen, found, peak, conversion.samples / len(answers))).passed:
                continue
        yield f'"{found.name}": {found.problems[0]}.'


def _replay_first_bucket(
    bundle: Bundle, model: Model, graph: str, samples: Sequence[GoldenSample]
) -> Iterator[tuple[str, Tensors, Tensors]]:
    """The samples with the shapes of the first. Any other would open a bucket that the application may never need."""
    task, first = bundle.manifest.task, None
    for sample in samples:
        inputs = read_npz(bundle.file(sample.inputs))
        shapes = {name: array.shape for name, array in inputs.items()}
        if shapes != (first := first or shapes):
            return
        expected, actual = read_npz(bundle.file(sample.outputs)), model.run(inputs, graph=graph)
        if task and has_selection_ops(task) and not task.settings.get("transposed"):
            actual = _match_rows(task.settings["outputs"], expected, actual)
        yield sample.stem, expected, actual


def _widen_limits(limits: Limits, seen: OutputFigures, found: OutputFigures, peak: float, scale: float) -> Limits:
    """The limits for a few samples, as far as the figures that the conversion has `seen` justify them.

    The gate pools all samples, which are `scale` times as many, so a correct bundle may miss its limits on these few.
    """
    if seen.equal is not None:
        least = max(1 - (1 - seen.equal) * scale - 1e-9, limits.sample_equal)
        return limits.model_copy(update={"equal": min(limits.equal, least)})
    if not seen.max_error or found.max_error is None or found.max_error > ERROR_MARGIN * seen.max_error:
        return limits
    quiet = QUIET * seen.max_error
    widening = min(max(SPREAD * (seen.nrmse or 0) / limits.nrmse, 1), MOST_WIDENING)
    return limits.model_copy(
        update={
            "nrmse": min(widening * limits.nrmse, limits.sample_nrmse),
            "cosine": 1 - widening**2 * (1 - limits.cosine),
            "allclose": (0, quiet) if peak <= quiet else limits.allclose,
        }
    )


def _match_rows(names: Sequence[str], expected: Tensors, actual: Tensors) -> Tensors:
    """Put a detector's rows in the golden order, nearest pairs first, and leave the last few pairs out of the verdict.

    The gate's own alignment needs SciPy and the original model, which a board lacks.
    """
    if any(name not in actual or name not in expected or actual[name].shape != expected[name].shape for name in names):
        return actual
    shape = expected[names[0]].shape
    if not 1 < (count := shape[len(shape) == 3] if shape else 0) <= MOST_ROWS:
        return actual
    wanted, given = ({name: side[name].reshape(count, -1) for name in names} for side in (expected, actual))
    distances = np.sum([_measure_distances(wanted[name], given[name]) for name in names], axis=0)
    # Rows of zeros are padding, and must not buy the real rows an allowance.
    real = np.any([rows.any(axis=1) for rows in wanted.values()], axis=0).sum()
    matched, pairs_left = {name: rows.copy() for name, rows in wanted.items()}, count - int(REPLACED_ROWS * real)
    placed, used = set(), set()
    for at in np.argsort(distances, axis=None, kind="stable"):
        row, source = divmod(int(at), count)
        if row not in placed and source not in used:
            placed.add(row)
            used.add(source)
            for name in names:
                matched[name][row] = given[name][source]
            if len(placed) == pairs_left:
                break
    return {**actual, **{name: rows.reshape(actual[name].shape) for name, rows in matched.items()}}


def _measure_distances(expected: Array, actual: Array) -> Array:
    """Squared, between each two rows, and as a share of the output's own power."""
    want, got = (np.nan_to_num(rows.astype(np.float64), posinf=0, neginf=0) for rows in (expected, actual))
    sizes = np.square(want).sum(axis=1)
    return (sizes[:, None] + np.square(got).sum(axis=1) - 2 * want @ got.T) / (sizes.sum() or 1)
