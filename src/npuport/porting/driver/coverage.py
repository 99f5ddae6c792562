"""The cases on which a bucket is judged."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from npuport.arrays import Runner, Shape, Tensors, fill, fits
from npuport.bundle.manifest import OpenShape, Padding
from npuport.errors import InputError
from npuport.porting.driver.buckets import InputShapes, resized, shapes_between
from npuport.reference.cases import Case, make_case, make_cases
from npuport.runtime.graph import pad_inputs
from npuport.sources.samples import Samples

# A bucket with fewer samples of its own gets others, cut or repeated to its shapes.
LEAST_CASES = 8
LEAST_BETWEEN = 2


def _resized(samples: Samples, index: int, shapes: InputShapes, reference: Runner, scratch: Path) -> Case:
    return make_case(f"{samples.names[index]} (resized)", lambda: resized(samples[index], shapes), reference, scratch)


def padded_cases(
    samples: Samples, reference: Runner, shapes: InputShapes, padding: Padding, scratch: Path
) -> list[Case]:
    """For a bucket that many lengths share: every sample, padded as the runtime does it, or cut if it is too long."""
    name, (axis, *_) = next(iter(padding.axes.items()))

    def fit(index: int) -> Tensors:
        extra = shapes[name][axis] - samples.shapes[index][name][axis]
        return pad_inputs(samples[index], padding, extra) if extra >= 0 else resized(samples[index], shapes)

    return [make_case(label, partial(fit, index), reference, scratch) for index, label in enumerate(samples.names)]


def fixed_cases(samples: Samples, reference: Runner, shapes: InputShapes, scratch: Path, resizes: bool) -> list[Case]:
    own = [index for index, seen in enumerate(samples.shapes) if fits(seen, shapes)]
    others = [index for index in range(len(samples)) if index not in own][: max(LEAST_CASES - len(own), 0) * resizes]
    cases = make_cases(samples, reference, scratch, own)
    return cases + [_resized(samples, index, shapes, reference, scratch) for index in others]


def open_cases(
    samples: Samples,
    reference: Runner,
    shapes: Mapping[str, OpenShape],
    sizes: Sequence[InputShapes],
    scratch: Path,
    resizes: bool,
) -> list[Case]:
    """The samples, each of the `sizes`, and shapes between those; the smallest first."""
    cases = make_cases(samples, reference, scratch, (i for i, seen in enumerate(samples.shapes) if fits(seen, shapes)))
    sizes = [each for each in sizes if fits(each, shapes)] or [_filled(shapes, samples.shapes[0])]
    for each in sizes:
        if not any(fits(case.shapes, each) for case in cases):
            cases.append(_resized(samples, len(cases) % len(samples), each, reference, scratch))
    for index, each in enumerate(shapes_between(sizes, max(LEAST_CASES - len(cases), LEAST_BETWEEN) * resizes)):
        # Many models take only multiples of some size.
        with contextlib.suppress(InputError):
            cases.append(_resized(samples, index % len(samples), each, reference, scratch))
    return sorted(cases, key=lambda case: sum(map(math.prod, case.shapes.values())))


def _filled(shapes: Mapping[str, OpenShape], seen: Mapping[str, Shape]) -> InputShapes:
    return {name: fill(sizes, seen[name]) for name, sizes in shapes.items()}


def checked_sizes(shapes: Mapping[str, OpenShape], cases: Sequence[Case]) -> list[str]:
    """What the verdict on a bucket with dynamic axes rests on."""
    for name, shape in shapes.items():
        if None in shape:
            seen = sorted({case.shapes[name] for case in cases}, key=math.prod)
            span = f"from {list(seen[0])} to {list(seen[-1])}"
            return [f'The shape of "{name}" may vary. The gate has seen {len(seen)} shapes, {span}.']
    return []
