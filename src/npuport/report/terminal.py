"""Results as lines of text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from npuport.bundle.manifest import Envelope, InputRange, Manifest, OpenShape, Port, Stage
from npuport.parity.gate import Comparison
from npuport.parity.layers import LayerError, LayerErrors
from npuport.parity.record import Evidence, Metric, Parity
from npuport.parity.tail import GROUP, Tail, find_rarest_kind
from npuport.porting.plan import PlanFile, Repair
from npuport.report.inputs import describe_image_input
from npuport.report.latency import describe_speed
from npuport.targets import find_backend
from npuport.text import printable

MOST_PORTS = 12
WORST_LAYERS = 5


def show(lines: Iterable[str]) -> None:
    """Names come from the model, and must not steer the terminal."""
    for line in lines:
        print(printable(line))


def shape_text(shape: OpenShape | None) -> str:
    return "any shape" if shape is None else "×".join("?" if size is None else str(size) for size in shape) or "scalar"


def range_text(shown: InputRange) -> str:
    quiet = f", with a peak of at least {shown.least_peak:.4g}" if shown.least_peak else ""
    high = "" if shown.least_high is None else f", with a value of at least {shown.least_high:.4g}"
    low = "" if shown.most_low is None else f", with a value of at most {shown.most_low:.4g}"
    return f"from {shown.low:.6g} to {shown.high:.6g}{quiet}{high}{low}"


def port_lines(title: str, ports: Sequence[Port], most: int | None = None) -> Iterator[str]:
    yield f"{title}:"
    yield from (f"  {port.name}  {port.dtype}  {shape_text(port.shape)}" for port in ports[:most])
    if most is not None and len(ports) > most:
        yield f"  and {len(ports) - most} more, which --json lists"


def repair_lines(title: str, repairs: Iterable[Repair]) -> Iterator[str]:
    for index, repair in enumerate(repairs):
        if index == 0:
            yield f"{title}:"
        count = f" ({len(repair.nodes)} nodes)" if len(repair.nodes) > 1 and repair.kind == "rewrite" else ""
        yield f"  {repair.action}{count}"
        yield f"    because {repair.reason}"


def parity_lines(parity: Parity) -> Iterator[str]:
    evidence = parity.evidence
    yield verdict_text(parity)
    if parity.task and parity.task.unproven:
        yield f"  {parity.task.unproven}"
    for name, graph in parity.graphs.items():
        prefix = f"{name}: " if len(parity.graphs) > 1 else ""
        yield from _check_lines(graph.comparison, graph.drift, prefix)
        if arm := graph.arm:
            yield f"  With {arm.engine}, on {arm.comparison.samples} of the samples:"
            yield from (f"  {line}" for line in _check_lines(arm.comparison, arm.drift, prefix))
        if graph.tail:
            yield f"  {prefix}{tail_text(graph.tail)}."
    if (task := parity.task) and task.samples:
        yield f"  The whole pipeline, on {task.samples} samples:"
        yield from (f"    {metric_text(metric)}" for metric in task.metrics)
        yield from (f"    Approximation: {each}" for each in task.approximations)
    unseen = f" ({evidence.held_out} kept out of the search)" if 0 < evidence.held_out < evidence.samples else ""
    yield f"  On {samples_text(evidence)}{unseen}, it was compared with {evidence.reference}."
    if not evidence.synthetic:
        yield f"  {coverage_text(evidence.samples)}."
    yield f"  It ran on {evidence.engine}."
    yield from (f"  Note: {warning}" for warning in parity.warnings if warning not in parity.headlines)


def verdict_text(parity: Parity) -> str:
    return f"Verdict: {parity.verdict} ({parity.precision} gate{', loosened by you' if parity.limits.loosened else ''})"


def samples_text(evidence: Evidence) -> str:
    return f"{evidence.samples} {'synthetic samples, which is weak evidence' if evidence.synthetic else 'real samples'}"


def envelope_lines(envelope: Envelope | None, most: int) -> Iterator[str]:
    if not envelope:
        return
    for name, shown in list(envelope.inputs.items())[:most]:
        yield f"It was checked for {name} {range_text(shown)}."
    for size in envelope.sizes[:most]:
        yield f"It follows the model's code where axis {size.axis} of {size.input} has sizes {size.text}."


def tail_text(tail: Tail) -> str:
    return (
        f"Predicted: {tail.pass_chance:.0%} of further groups of {GROUP} such inputs pass. The worst of {tail.groups} "
        f"groups of samples and their variants uses {tail.worst:.0%} of the allowed error"
    )


def coverage_text(samples: int) -> str:
    rarest = find_rarest_kind(samples)
    missed = f"a kind of input that is rarer than 1 in {rarest}" if rarest > 1 else "even a common kind of input"
    return f"So few samples can miss {missed}"


def metric_text(metric: Metric) -> str:
    original = "" if metric.original is None else f", the original {metric.original:.4g}"
    limit = "" if metric.limit is None else f" (limit {metric.limit:.4g})  {'ok' if metric.passed else 'FAILS'}"
    return f"{metric.name} {metric.value:.4g}{original}{limit}"


def _check_lines(comparison: Comparison, drift: Comparison | None, prefix: str) -> Iterator[str]:
    outputs = comparison.outputs
    if len(outputs) > MOST_PORTS:
        yield f"  The worst {MOST_PORTS} of {len(outputs)} outputs:"
        outputs = tuple(sorted(outputs, key=lambda output: (not output.problems, -output.severity))[:MOST_PORTS])
    for output in outputs:
        figures = [f"cosine {output.cosine:.6f}, NRMSE {output.nrmse:.4f}"] if output.cosine is not None else []
        figures += [f"{output.equal:.3%} equal"] if output.equal is not None else []
        state = "FAILS" if not output.passed else "unproven" if output.unproven else "ok"
        yield "  " + "  ".join([prefix + output.name, *figures, state])
        yield from (f"    {problem}" for problem in output.problems)
    if drift:
        state = "holds" if drift.passed else f"drifts: {drift.problems[0]}"
        yield f"  Over {drift.samples} free-running steps the state {state}"


def bundle_lines(manifest: Manifest, parity: Parity, plan: PlanFile) -> Iterator[str]:
    yield f"{manifest.model} for {manifest.target} in {manifest.precision}"
    if parity.task and parity.task.unproven:
        yield f"The verdict is unproven. {parity.task.unproven}"
    yield from (f"Warning: {line}" for line in parity.headlines)
    for name, graph in manifest.graphs.items():
        if len(manifest.graphs) > 1:
            yield f"Graph {name}"
        yield from port_lines("Inputs", graph.inputs, MOST_PORTS)
        yield from port_lines("Outputs", graph.outputs, MOST_PORTS)
        yield from (f"Built in: {key} = {value}" for key, value in graph.constants.items())
        yield from (f"Carried state: {output} feeds {key}" for key, output in graph.state.items())
        planned = plan.graphs[name].buckets
        steps = "".join(f"; {step}" for step in planned[-1].preparation)
        yield f"Nodes: {planned[-1].nodes_before} before folding, {planned[-1].nodes_after} after{steps}"
        yield from repair_lines("Repairs", dict.fromkeys(each for bucket in planned for each in bucket.plan.repairs))
        for bucket in graph.buckets:
            shapes = ", ".join(f"{key} {shape_text(shape)}" for key, shape in bucket.shapes.items())
            stages = " -> ".join(map(_stage_text, bucket.stages))
            yield f"Stages{f' for {shapes}' if len(graph.buckets) > 1 else ''}: {stages}"
            if stages := " -> ".join(f"{stage.file} ({stage.device})" for stage in bucket.plugin_stages):
                yield f"  In C++, with plugins: {stages}"
        yield from envelope_lines(graph.envelope, MOST_PORTS)
        if graph.gated_in_parts:
            yield "It selects with TopK, ArgMax or NMS, so the gate compares the scores first, and then the selection."
        if graph.padding:
            yield f"Lengths from {graph.padding.shortest} are padded up to the next bucket. The gate covers that."
    yield from describe_image_input(manifest)
    for name, files in manifest.operators.items():
        yield f"Custom operator {name}: native code for the {files.device.upper()}, on {', '.join(files.libraries)}"
    yield f"Accelerated: {manifest.accelerated_share:.1%} of {manifest.macs:,} multiply-accumulates"
    if manifest.precision != "fp16" or manifest.int8_share:
        yield f"In INT8: {manifest.int8_share:.1%} of them"
    if manifest.fp16_arithmetic_share:
        yield f"In fp16 arithmetic on ARM: {manifest.fp16_arithmetic_share:.1%} of them"
    yield from describe_speed(manifest)
    yield from parity_lines(parity)
    if backend := find_backend(manifest.target):
        yield from backend.describe_device(manifest)


def bundle_fields(manifest: Manifest, parity: Parity, plan: PlanFile) -> dict[str, object]:
    """The same for --json: the manifest's totals, the verdict, and the records whole."""
    buckets = [bucket for graph in plan.graphs.values() for bucket in graph.buckets]
    repairs = dict.fromkeys(repair for bucket in buckets for repair in bucket.plan.repairs)
    return {
        "verdict": parity.verdict,
        "passed": parity.passed,
        **manifest.model_dump(mode="json", exclude={"files"}),
        "nodes_before": sum(graph.buckets[-1].nodes_before for graph in plan.graphs.values()),
        "nodes_after": sum(graph.buckets[-1].nodes_after for graph in plan.graphs.values()),
        "repairs": [repair.model_dump(mode="json") for repair in repairs],
        "parity": parity.model_dump(mode="json"),
    }


def error_text(error: float | None) -> str:
    return "not finite" if error is None else f"{error:.1e}" if error else "0"


def operators_text(operators: Sequence[str]) -> str:
    return " + ".join(operators[:3]) + (f" + {len(operators) - 3} more" if len(operators) > 3 else "")


def layer_lines(graphs: Mapping[str, LayerErrors]) -> Iterator[str]:
    def row(layer: LayerError) -> str:
        place, name = f"{layer.device} {layer.precision}", layer.name + " *" * layer.unfused
        figures = f"{error_text(layer.own):>10} {error_text(layer.accumulated):>11}"
        return f"{figures}  {place:<12}  {name}  ({operators_text(layer.operators)})"

    for graph, found in graphs.items():
        shapes = ", ".join(f"{name} {shape_text(shape)}" for name, shape in found.shapes.items())
        yield f"Graph {graph}, for {shapes}: NRMSE by layer, on {found.samples} samples"
        yield f"{'own':>10} {'accumulated':>11}  {'runs in':<12}  layer"
        yield from map(row, found.layers)
        if worst := found.worst(WORST_LAYERS):
            yield "The layers that add most error:"
            yield from map(row, worst)
        yield f"It ran on {found.engine}."
        yield from (f"Note: {note}" for note in found.notes)


def _stage_text(stage: Stage) -> str:
    before, after = (
        [f"{len(program.steps)} built-in step{'s' * (len(program.steps) != 1)} (cpu)"] if program else []
        for program in (stage.prologue, stage.epilogue)
    )
    return " -> ".join([*before, f"{stage.file} ({stage.device})", *after])
