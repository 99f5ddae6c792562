"""The short summary at the end of a conversion. `terminal.bundle_lines` has the details."""

import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from npuport.bundle.manifest import Manifest
from npuport.parity.record import Parity
from npuport.porting.plan import PlanFile
from npuport.report.inputs import describe_image_input
from npuport.report.latency import describe_prediction, describe_steps
from npuport.report.terminal import coverage_text, envelope_lines, metric_text, samples_text, tail_text, verdict_text
from npuport.targets import find_backend

MOST_LISTED = 3
WIDEST_REPAIR = 200
# Shares that would be shown as 100% count as whole.
WHOLE = 0.995
_COMMANDS = {
    "classify": "classify {} IMAGE",
    "detect": "detect {} IMAGE -o drawn/",
    "segment": "segment {} IMAGE -o drawn/",
    "ocr": "ocr {} IMAGE",
    "embed": "embed {} INPUT",
    "generate": "generate {} INPUT",
    "whisper": "transcribe {} AUDIO",
    "ctc": "transcribe {} AUDIO",
    "vits": "speak {} TEXT -o speech.wav",
    "f5": "speak {} TEXT --voice AUDIO --voice-text TEXT -o speech.wav",
}


def summarize(path: Path, manifest: Manifest, parity: Parity, plan: PlanFile) -> Iterator[str]:
    """What was changed; then the verdict, what differs from the request, the speed, and the next commands."""
    if before := [*_describe_repairs(plan), *_describe_ranges(manifest), *describe_image_input(manifest)]:
        yield from (*before, "")
    yield from _describe_verdict(manifest, parity)
    yield from _describe_shortfalls(manifest, parity)
    yield from _describe_speed(manifest)
    yield from describe_next_steps(path, manifest)


def describe_next_steps(path: Path, manifest: Manifest) -> Iterator[str]:
    bundle = shlex.quote(str(path))
    command = _COMMANDS.get((manifest.task and manifest.task.kind) or "", "run {} INPUT -o out/")
    yield f"Published {path}. Its report is report.html, and `npuport inspect {bundle}` shows the details."
    yield f"Next: npuport {command.format(bundle)}"


def _describe_repairs(plan: PlanFile) -> Iterator[str]:
    buckets = (bucket for graph in plan.graphs.values() for bucket in graph.buckets)
    repairs = {each.action: each.reason for bucket in buckets for each in bucket.plan.repairs}
    yield from ["Repairs:"] if repairs else []
    for action, reason in list(repairs.items())[:MOST_LISTED]:
        yield "  " + textwrap.shorten(f"{action}, because {reason}", WIDEST_REPAIR, placeholder=" ...")
    if len(repairs) > MOST_LISTED:
        yield f"  and {len(repairs) - MOST_LISTED} more"


def _describe_ranges(manifest: Manifest) -> Iterator[str]:
    graph, *others = manifest.graphs.values()
    if not others:
        yield from envelope_lines(graph.envelope, MOST_LISTED)


def _describe_verdict(manifest: Manifest, parity: Parity) -> Iterator[str]:
    evidence = parity.evidence
    yield f"{verdict_text(parity)} for {manifest.model} on {manifest.target}"
    yield f"  On {samples_text(evidence)}, it was compared with {evidence.reference}."
    yield from [] if evidence.synthetic else [f"  {coverage_text(evidence.samples)}."]
    yield f"  It ran on {evidence.engine}."
    outputs = [output for graph in parity.graphs.values() for output in graph.comparison.outputs]
    if floats := [(each.cosine, each.nrmse) for each in outputs if each.cosine is not None and each.nrmse is not None]:
        cosines, errors = zip(*floats, strict=True)
        yield f"  The lowest cosine is {min(cosines):.6f}, and the highest NRMSE is {max(errors):.4f}."
    if shares := [each.equal for each in outputs if each.equal is not None]:
        yield f"  At least {min(shares):.3%} of each integer output is equal."
    if tails := [graph.tail for graph in parity.graphs.values() if graph.tail]:
        yield f"  {tail_text(min(tails, key=lambda tail: tail.pass_chance))}."
    for metric in parity.task.metrics if parity.task else ():
        yield f"  Task: {metric_text(metric)}"
    for output in [each for each in outputs if each.unproven][:MOST_LISTED]:
        yield from (f"  Unproven: {problem}" for problem in output.problems)
    if parity.task and parity.task.unproven:
        yield f"  Unproven: {parity.task.unproven}"


def _describe_shortfalls(manifest: Manifest, parity: Parity) -> Iterator[str]:
    yield from (f"Warning: {line}" for line in parity.headlines)
    if manifest.precision != "fp16" and manifest.int8_share < WHOLE:
        yield f"Note: The precision is {manifest.precision}, and {manifest.int8_share:.0%} of the work runs in INT8."
    if manifest.accelerated_share < WHOLE:
        yield f"Note: {1 - manifest.accelerated_share:.1%} of the work runs on the CPU, outside the target's engine."
    yield from (f"Approximation: {each}" for each in (parity.task.approximations if parity.task else ()))
    yield from (f"Note: {warning}" for warning in parity.warnings if warning not in parity.headlines)


def _describe_speed(manifest: Manifest) -> Iterator[str]:
    shares = {"in INT8": manifest.int8_share, "in fp16 arithmetic on ARM": manifest.fp16_arithmetic_share}
    parts = "".join(f", {share:.1%} {how}" for how, share in shares.items() if share)
    yield f"Accelerated: {manifest.accelerated_share:.1%} of the work{parts}."
    if manifest.estimate:
        yield from describe_prediction(manifest.estimate)
        yield from describe_steps(manifest)
    if backend := find_backend(manifest.target):
        yield from backend.describe_device(manifest)
