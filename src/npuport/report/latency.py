"""The predicted time in words: how long, where it goes, and what would help."""

import math
from collections.abc import Iterator

from npuport.bundle.manifest import Estimate, Limit, Manifest
from npuport.tasks.generation.settings import DECODER

# Advice is given about what takes at least this share of a call.
WORTH_ADVICE = 0.15
LIMITS: dict[Limit, str] = {
    "compute": "limited by multiplications",
    "memory": "limited by memory traffic",
    "layout": "reorders values",
    "cpu": "runs on the CPU",
}
_ADVICE: dict[Limit, str] = {
    "compute": "The slowest layers are limited by multiplications. A smaller input or fewer channels would help.",
    "memory": "The slowest layers are limited by memory traffic. A smaller input or an earlier stride would help.",
    "layout": "The slowest layers reorder values. Fewer transposes, reshapes and norms of large tensors would help.",
    "cpu": "The slowest layers run on the CPU. Other operators in their place would help.",
}


def format_milliseconds(value: float) -> str:
    """A prediction has no more than two sure digits."""
    return f"{float(f'{value:.2g}'):,f}".rstrip("0").rstrip(".")


def describe_range(middle: float, low: float, high: float) -> str:
    return "{} ms (likely {} to {})".format(*map(format_milliseconds, (middle, low, high)))


def describe_prediction(estimate: Estimate) -> Iterator[str]:
    if estimate.latency_ms is None or not estimate.latency_range_ms:
        return
    yield f"Predicted time on one NPU core: {describe_range(estimate.latency_ms, *estimate.latency_range_ms)}."
    apart = {"for CPU stages": estimate.cpu_stages_ms, "to convert inputs and outputs": estimate.conversion_ms}
    if added := [f"{format_milliseconds(time)} ms {what}" for what, time in apart.items() if time]:
        yield f"  Add about {' and '.join(added)}."
    if estimate.caveat:
        yield f"  This prediction is less sure than others. {estimate.caveat}"


def describe_speed(manifest: Manifest) -> Iterator[str]:
    if not (estimate := manifest.estimate):
        return
    yield from describe_prediction(estimate)
    yield from describe_steps(manifest)
    yield from ["  The slowest layers:"] if estimate.slowest else []
    for layer in estimate.slowest:
        time = format_milliseconds(layer.ms)
        yield f"  {time:>8} ms  {layer.operator} {layer.name}".rstrip() + f" ({layer.dtype}, {LIMITS[layer.limit]})"
    yield from (f"  {line}" for line in advise(manifest))
    cycles = f"at least {estimate.cycles:,} NPU cycles (not a latency)"
    yield f"Compiler's estimate: {cycles}, {estimate.round_trips} round trips to the CPU"


def describe_steps(manifest: Manifest) -> Iterator[str]:
    """For each bucket of a cached decoder on an NPU: the predicted time of a token, and the bytes that it copies."""
    graph = manifest.graphs.get(DECODER) if manifest.task and manifest.task.settings.get("step") else None
    for bucket in graph.buckets if graph else ():
        if graph and bucket.estimate:
            shapes = (*bucket.shapes.values(), *(port.shape or () for port in graph.outputs))
            values = sum(math.prod(size or 1 for size in shape) for shape in shapes)
            inputs, cache = bucket.shapes["cross_keys_0"][1], (bucket.shapes["past_keys_0"][1] or 0) + 1
            cost = f"{format_milliseconds(bucket.estimate.call_ms)} ms, with {4 * values / 1e6:.1f} MB copied"
            yield f"  A token, for up to {inputs} input places and {cache} tokens: {cost}."


def advise(manifest: Manifest) -> Iterator[str]:
    if not (estimate := manifest.estimate) or not estimate.latency_ms:
        return
    enough = WORTH_ADVICE * estimate.call_ms
    for limit, advice in _ADVICE.items():
        if sum(layer.ms for layer in estimate.slowest if layer.limit == limit) >= enough:
            yield advice
    if estimate.cpu_stages_ms >= enough:
        yield "The CPU stages take much of the time. The repairs say which operators are in them, and why."
    if manifest.precision == "fp16" and not manifest.int8_share and not estimate.caveat:
        yield "With --precision auto, the layers that can run in INT8 may get faster."
