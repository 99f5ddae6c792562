"""The gate's numbers. docs/reference/gate.md describes the checks."""

from npuport.bundle.manifest import Record
from npuport.errors import InputError

FEWEST_SAMPLES = 4
"""The checks of offsets, quiet samples and whole numbers need so many. Fewer can lie close together by chance."""


class Limits(Record):
    cosine: float
    nrmse: float
    equal: float
    """The least share of an integer output's values that equal the reference's."""
    allclose: tuple[float, float] | None
    """The rtol and atol within which a float output passes, whatever its other figures."""
    sample_nrmse: float
    sample_equal: float
    channel_error: float
    """The most that a channel's RMS error may be, as a share of the channel's spread."""
    channel_chance: float
    """With n samples, `channel_error` is 1 + this / n times as large along an axis of many small slices."""
    channel_floor: float
    """A channel passes if none of its values is off by more than this. It shrinks for outputs that stay below 1."""
    class_iou: float
    class_floor: int
    """A class passes if it gains and loses no more than this many values. It shrinks for small masks."""
    loosened: bool = False

    @property
    def variation_error(self) -> float:
        """The most that the RMS error may be, as a share of the output's variation over the samples."""
        return min(10 * self.nrmse, max(self.nrmse / _INT8.nrmse, 1))

    def variation_floor(self, peak: float) -> float:
        """No error up to this counts against the variation. It excuses probabilities that are all but certain."""
        return max(self.channel_floor / 10 * min(peak, 1), self.allclose[1] if self.allclose else 0)


_FP16 = Limits(
    cosine=0.9999,
    nrmse=0.02,
    equal=0.995,
    allclose=(1e-3, 1e-4),
    sample_nrmse=0.1,
    sample_equal=0.875,
    channel_error=0.4,
    channel_chance=0,
    channel_floor=0.02,
    class_iou=0.75,
    class_floor=16,
)
_INT8 = Limits(
    cosine=0.99,
    nrmse=0.15,
    equal=0.97,
    allclose=None,
    sample_nrmse=0.75,
    sample_equal=0.25,
    channel_error=0.5,
    channel_chance=2,
    channel_floor=0.1,
    class_iou=0.5,
    class_floor=1024,
)
_DEFAULTS = {"fp16": _FP16, "int8": _INT8, "auto": _INT8}


def limits_for(
    precision: str, *, cosine: float | None = None, nrmse: float | None = None, equal: float | None = None
) -> Limits:
    """The limits of a precision, with the user's changes. Loosening a limit loosens the checks that go with it."""
    if precision not in _DEFAULTS:
        raise InputError(f"Unknown precision {precision!r}; choose one of {', '.join(_DEFAULTS)}.")
    base = _DEFAULTS[precision]
    cosine = _share("cosine", cosine, base.cosine)
    equal = _share("equal", equal, base.equal)
    if nrmse is None:
        nrmse = base.nrmse
    elif not 0 < nrmse < 1:
        raise InputError(
            f"The limit for nrmse is {nrmse}, but must be above 0 and below 1, which is the NRMSE of an output of "
            f"zeros. The default is {base.nrmse}."
        )
    errors = max(nrmse / base.nrmse, 1)
    misses = max((1 - equal) / (1 - base.equal), 1)
    return Limits(
        cosine=cosine,
        nrmse=nrmse,
        equal=equal,
        # allclose is another way to pass, and would undo a limit that the user has tightened.
        allclose=base.allclose if cosine <= base.cosine and nrmse >= base.nrmse else None,
        sample_nrmse=base.sample_nrmse * errors,
        sample_equal=max(1 - (1 - base.sample_equal) * misses, 0),
        channel_error=base.channel_error * errors,
        channel_chance=base.channel_chance,
        channel_floor=base.channel_floor * errors,
        class_iou=base.class_iou / max(errors, misses),
        class_floor=round(base.class_floor * max(errors, misses)),
        loosened=cosine < base.cosine or nrmse > base.nrmse or equal < base.equal,
    )


def _share(name: str, value: float | None, default: float) -> float:
    if value is None:
        return default
    if not 0 < value <= 1:
        raise InputError(
            f"The limit for {name} is {value}, but must be above 0 and at most 1. The default is {default}."
        )
    return value
