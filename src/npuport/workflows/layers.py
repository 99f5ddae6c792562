"""`npuport layers`: builds a published bundle's plan again with its layers exposed, and compares them."""

import contextlib
import logging
import math
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from npuport import isolation, sources, targets
from npuport.arrays import Shape, fill, fits
from npuport.bundle.folder import Bundle, read_bundle
from npuport.bundle.manifest import OpenShape
from npuport.bundle.paths import list_golden, reference_name
from npuport.errors import InputError, PortError
from npuport.graph.simplify.prepare import prepare
from npuport.npz import read_npz
from npuport.operators.registry import Operator, build_operators_of
from npuport.parity.alignment import has_selection_ops
from npuport.parity.gate import compare
from npuport.parity.layers import LayerErrors
from npuport.parity.limits import limits_for
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.custom_ops import bind
from npuport.porting.building.layers import Feed, Layers
from npuport.porting.building.lowering import Lowering
from npuport.porting.building.pool import BuildPool
from npuport.porting.driver.buckets import resized
from npuport.porting.plan import PLAN, GraphPlan, read_plan
from npuport.reference.activations import HasInputs
from npuport.reference.selection_ops import chosen_from
from npuport.report.stages import GraphSummary, summarize_graph
from npuport.running import built_in
from npuport.sources.models.onnx_file import inputs_of, read_graph
from npuport.targets.isolated_onnx import WORKER

MOST_SAMPLES = 8
MOST_VALUES = 2**26
# A compiler may fail on so many outputs. Every fourth layer is then tried, and so on.
STEPS = (1, 4, 16)
# What compilers add to hand a tensor out. It is no sign of a fusion undone.
_HANDING_OVER = ("Output", "Permute", "Reshape", "Split", "Transpose", "exDataConvert")

log = logging.getLogger(__name__)

_Sample = tuple[Mapping[str, Shape], Feed]


def compare_layers(folder: str | Path, samples: str | Path | None = None) -> dict[str, GraphSummary]:
    """For each graph that was converted: one bucket, on new samples or else on its golden ones."""
    bundle = read_bundle(folder)
    manifest, plans = bundle.manifest, read_plan(bundle.file(PLAN)).graphs
    if samples is not None and len(manifest.graphs) > 1:
        raise InputError("This bundle has several graphs, and each has its own golden inputs. Leave out --samples.")
    graphs = [name for name in manifest.graphs if reference_name(name) in manifest.files]
    if not graphs or not all((bundle.folder / reference_name(name)).is_file() for name in graphs):
        raise InputError(f"{folder} lacks the original model to compare with. Copy it with its source/ folder.")
    with contextlib.ExitStack() as stack:
        scratch = Path(tempfile.mkdtemp(dir=stack.enter_context(isolation.server(WORKER)).folder))
        operators = build_operators_of(bundle, scratch)
        given = {name: samples_of(bundle, name, samples, scratch) for name in graphs}
        target = stack.enter_context(targets.reopen_target(manifest))
        pool = stack.enter_context(BuildPool(target, scratch, math.inf))
        return {name: _graph(bundle, name, plans[name], given[name], operators, pool) for name in graphs}


def samples_of(bundle: Bundle, graph: str, given: str | Path | None, scratch: Path) -> list[_Sample]:
    """The shapes of each of the given samples, or else of the golden ones, and how to read it."""
    return _golden(bundle, graph) if given is None else _read(bundle, graph, given, scratch)


def lowered_again(
    bundle: Bundle,
    name: str,
    plans: GraphPlan,
    number: int,
    operators: Sequence[Operator],
    cases: Sequence[HasInputs],
    pool: BuildPool,
) -> Lowering:
    """A bucket's graph as it was when its plan was made."""
    graph, original, outputs = bundle.manifest.graphs[name], bundle.file(reference_name(name)), plans.outputs
    if graph.gated_in_parts or (has_selection_ops(bundle.manifest.task) and not outputs):
        outputs = (*(port.name for port in graph.outputs), *chosen_from(original))
    model = prepare(original, plans.buckets[number].shapes, built_in(graph), outputs, standard=plans.standard).model
    bind(model, operators, cases, pool.scratch)
    return Lowering(model, pool.target)


def _golden(bundle: Bundle, graph: str) -> list[_Sample]:
    feeds = (partial(read_npz, bundle.file(each.inputs)) for each in list_golden(bundle.manifest, graph))
    return [({name: array.shape for name, array in feed().items()}, feed) for feed in feeds]


def _read(bundle: Bundle, name: str, given: str | Path, scratch: Path) -> list[_Sample]:
    graph = bundle.manifest.graphs[name]
    inputs = inputs_of(read_graph(bundle.file(reference_name(name))))
    samples = sources.load_samples(given, inputs, bundle.manifest.task, built_in(graph), scratch)
    return [(shapes, partial(samples.__getitem__, index)) for index, shapes in enumerate(samples.shapes)]


def _graph(
    bundle: Bundle,
    name: str,
    plans: GraphPlan,
    samples: Sequence[_Sample],
    operators: Sequence[Operator],
    pool: BuildPool,
) -> GraphSummary:
    number, samples, notes = _bucket([bucket.shapes for bucket in plans.buckets], samples)
    planned, feeds = plans.buckets[number], [feed for _, feed in samples]
    lowering = lowered_again(
        bundle, name, plans, number, operators, [SimpleNamespace(inputs=feed) for feed in feeds], pool
    )
    layers = Layers(lowering, planned.plan, max((shapes for shapes, _ in samples), key=_size))

    def deploy(step: int | None) -> CompiledPlan:
        plan = planned.plan if step is None else layers.exposing(MOST_VALUES, step)
        return pool.deploy(lowering.graph(plan), plan, lowering.parts(plan))

    log.info("Building %s as it is, and with its layers exposed", name)
    plain, exposed = pool.map(deploy, [None, STEPS[0]])
    if plain.failure:
        raise PortError(f"The bundle's plan does not build here: {plain.failure[1]}")
    for step in STEPS[1:]:
        if exposed.failure:
            log.info("With so many outputs, %s. Trying fewer", exposed.failure[1])
            exposed = deploy(step)
    if exposed.failure:
        raise PortError(f"The graph {name} does not build with its layers exposed: {exposed.failure[1]}")
    errors = layers.compare(exposed, feeds, pool.target.engine, _separate(exposed) - _separate(plain))
    errors = errors.model_copy(update={"notes": (*notes, *errors.notes, _effect(plain, exposed, feeds[0], errors))})
    found = summarize_graph(plain, pool.target, number, errors)
    for deployment in (plain, exposed):
        pool.discard(deployment)
    return found


def _bucket(
    buckets: Sequence[Mapping[str, OpenShape]], samples: Sequence[_Sample]
) -> tuple[int, list[_Sample], list[str]]:
    """The bucket that takes most of the samples, those samples, and what the user should know of that."""
    own = [[sample for sample in samples if fits(sample[0], bucket)] for bucket in buckets]
    number = max(range(len(buckets)), key=lambda index: (len(own[index]), index))
    chosen, notes = own[number], []
    if not chosen:
        notes.append("No sample has the shapes of a bucket, so they were cut or repeated to fit.")
        for shapes, feed in samples:
            wanted = {name: fill(sizes, shapes[name]) for name, sizes in buckets[number].items()}
            chosen.append((wanted, partial(lambda read, shapes: resized(read(), shapes), feed, wanted)))
    return number, chosen[:: -(-len(chosen) // MOST_SAMPLES)], notes


def _size(shapes: Mapping[str, Shape]) -> int:
    return sum(map(math.prod, shapes.values()))


def _separate(deployment: CompiledPlan) -> set[str]:
    """The nodes after which the compiler names a layer that computes."""
    return {
        str(part.nodes[layer.node].name)
        for part, compiled in zip(deployment.parts, deployment.compiled, strict=True)
        for layer in compiled.layers
        if layer.node is not None and layer.op not in _HANDING_OVER
    }


def _effect(plain: CompiledPlan, exposed: CompiledPlan, feed: Feed, errors: LayerErrors) -> str:
    """How far the build that was measured is from the one that the bundle holds."""
    before, after = plain.run(inputs := feed()), exposed.run(inputs)
    marked = sum(layer.unfused for layer in errors.layers)
    fusions = f"undoes fusions at {marked} layers, marked *" if marked else "undoes no fusion that the compiler reports"
    if all(np.array_equal(array, after[name], equal_nan=array.dtype.kind == "f") for name, array in before.items()):
        return f"Exposing the tensors {fusions}. On the first sample the outputs equal the bundle's."
    figures = compare([("the first sample", before, after)], limits_for("fp16")).outputs
    moved = max(output.nrmse or 0 for output in figures)
    sign = "" if all(output.passed for output in figures) else " That is more than fp16 rounding explains."
    return f"Exposing the tensors {fusions}. On the first sample it moves the outputs by an NRMSE of {moved:.2g}.{sign}"
