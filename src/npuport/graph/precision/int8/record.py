"""The part of a plan that says what runs in INT8."""

from npuport.bundle.manifest import Record

Range = tuple[float, float]


class Quantisation(Record):
    nodes: tuple[str, ...]
    ranges: dict[str, Range]
    """By tensor: the least and the greatest value that its INT8 values cover."""
    corrections: dict[str, str] = {}
    """By layer: what is added to its bias and to its rounded weights, compressed."""
    cpu_weights: bool = False
    """Whether the CPU stages have INT8 weights too."""
    rounded: tuple[str, ...] = ()
    """To follow a quantized model exactly: the tensors that are rounded to their range, whatever reads them."""
