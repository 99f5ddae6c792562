"""The gate: compares a deployment's outputs with the original's. docs/reference/gate.md describes each check."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.bundle.manifest import Record
from npuport.errors import PortError
from npuport.parity.checks.finding import BROKEN, Finding
from npuport.parity.checks.tally import FloatTally, IntegerTally
from npuport.parity.limits import Limits

Verdict = Literal["pass", "unproven", "fail"]


class OutputFigures(Record):
    """A float output has cosine, nrmse and max_error; any other has equal. An unproven output has passed."""

    name: str
    passed: bool
    unproven: bool
    severity: float
    cosine: float | None = None
    nrmse: float | None = None
    max_error: float | None = None
    equal: float | None = None
    problems: tuple[str, ...] = ()
    """Why it failed, or why it is unproven."""


class Comparison(Record):
    samples: int
    outputs: tuple[OutputFigures, ...]
    passed: bool
    verdict: Verdict
    severity: float
    """The worst ratio of a figure to its limit: at most 1 exactly when the comparison has passed."""
    problems: tuple[str, ...]


def compare(pairs: Iterable[tuple[str, Tensors, Tensors]], limits: Limits) -> Comparison:
    """Judge (sample name, reference outputs, actual outputs) triples, holding one at a time."""
    outputs: dict[str, _Output] = {}
    samples = 0
    for sample, reference, actual in pairs:
        samples += 1
        sample = sample.encode(errors="replace").decode()  # A file's name need not be text that JSON can hold.
        for name, expected in reference.items():
            expected = np.asarray(expected)
            if name not in outputs:
                outputs[name] = _Output(expected.dtype.kind == "f", limits)
            with np.errstate(all="ignore"):
                outputs[name].add(sample, expected, np.asarray(actual[name]) if name in actual else None)
    if not outputs:
        raise PortError(f"The gate has nothing to compare: {samples} samples gave no outputs.")
    with np.errstate(all="ignore"):
        figures = tuple(output.figures(name) for name, output in outputs.items())
    passed = all(output.passed for output in figures)
    return Comparison(
        samples=samples,
        outputs=figures,
        passed=passed,
        verdict="fail" if not passed else "unproven" if any(output.unproven for output in figures) else "pass",
        severity=max(output.severity for output in figures),
        problems=tuple(
            f'"{output.name}": {problem}'
            for output in sorted(figures, key=lambda output: (output.passed, -output.severity))
            for problem in output.problems
        ),
    )


class _Variation:
    """Whether a series of arrays has held anything but the same values."""

    def __init__(self) -> None:
        self._first: Array | None = None
        self.seen = False

    def add(self, values: Array) -> None:
        if self.seen:
            return
        if self._first is None:
            self._first = values.copy()
        elif values.shape == self._first.shape:
            self.seen = not np.array_equal(values, self._first)
        else:
            both = np.concatenate([values.ravel(), self._first.ravel()])
            self.seen = bool((both != both[0]).any())


class _Output:
    def __init__(self, floating: bool, limits: Limits) -> None:
        self._limits = limits
        self._tally = FloatTally(limits) if floating else IntegerTally(limits)
        self._faults: dict[str, tuple[int, str]] = {}
        self._samples = self._filled = 0
        self._reference, self._actual = _Variation(), _Variation()

    def add(self, sample: str, reference: Array, actual: Array | None) -> None:
        self._samples += 1
        if actual is None:
            return self._fault("missing", f"it is missing on sample {sample}")
        if actual.shape != reference.shape:
            shapes = f"{list(actual.shape)}, and the reference's is {list(reference.shape)}"
            return self._fault("shape", f"its shape on sample {sample} is {shapes}")
        if (actual.dtype.kind in "biuf") != (reference.dtype.kind in "biuf"):
            return self._fault("type", f"its type is {actual.dtype}, and the reference's is {reference.dtype}")
        if not reference.size:
            return None
        if "f" in (reference.dtype.kind, actual.dtype.kind):
            reference, actual = self._finite(sample, reference, actual)
        self._filled += 1
        self._reference.add(reference)
        self._actual.add(actual)
        return self._tally.add(sample, reference, actual)

    def figures(self, name: str) -> OutputFigures:
        findings = [
            Finding(
                BROKEN * (1 + count / self._samples),
                sentence + (f" ({count} of {self._samples} samples have this fault)" if count > 1 else ""),
            )
            for count, sentence in self._faults.values()
        ] + self._tally.findings()
        problems = tuple(finding.sentence for finding in findings if finding.severity > 1)
        doubt = None if problems else self._doubt()
        return OutputFigures(
            name=name,
            passed=not problems,
            unproven=doubt is not None,
            severity=max((finding.severity for finding in findings), default=0.0),
            problems=(doubt,) if doubt else problems,
            **self._tally.figures(),
        )

    def _fault(self, kind: str, sentence: str) -> None:
        count, first = self._faults.get(kind, (0, sentence))
        self._faults[kind] = (count + 1, first)

    def _finite(self, sample: str, reference: Array, actual: Array) -> tuple[Array, Array]:
        """Both arrays with zeros wherever either is NaN or infinite, once those places have been compared."""
        finite = np.isfinite(reference) & np.isfinite(actual)
        if finite.all():
            return reference, actual
        same = (reference == actual) | (np.isnan(reference) & np.isnan(actual))
        wrong = np.flatnonzero(~finite & ~same)
        if wrong.size:
            self._fault(
                "finite",
                f"NaN or infinity differs from the reference in {wrong.size} of {reference.size} values on sample "
                f"{sample}, first {actual.flat[wrong[0]]:g} for {reference.flat[wrong[0]]:g}",
            )
        return np.where(finite, reference, 0), np.where(finite, actual, 0)

    def _doubt(self) -> str | None:
        """Why agreement on these samples does not show that the output is computed."""
        if not self._filled:
            return "it is empty on every sample, so its shape is shown to be right but none of its values"
        if self._filled == 1:
            return "it matches on the one sample that gives it values, which does not show that it follows the input"
        if not self._reference.seen:
            return f"it matches, but the original gives the same on all {self._filled} samples, as a constant would"
        if not self._actual.seen:
            return f"it is within the limits, but the same on all {self._filled} samples while the original's varies"
        if isinstance(self._tally, FloatTally) and self._limits.allclose:
            figures, atol = self._tally.figures(), self._limits.allclose[1]
            if self._tally.peak <= atol and figures["nrmse"] > self._limits.nrmse:
                return f"it passes only because the original stays below {atol:g}, where zeros would pass too"
        return None
