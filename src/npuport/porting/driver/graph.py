"""Takes one graph of a model through the loop, bucket by bucket."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from npuport.bundle.manifest import Bucket, Envelope, Graph, OpenShape, Padding
from npuport.errors import InputError, PortError
from npuport.graph.decoding_tail import find_decoding_tail
from npuport.graph.simplify.prepare import Prepared, prepare
from npuport.parity.gate import Comparison
from npuport.parity.limits import Limits
from npuport.parity.record import GraphParity
from npuport.parity.state import find_state
from npuport.porting.building.context import BucketContext
from npuport.porting.building.custom_ops import bind
from npuport.porting.building.figures import figures
from npuport.porting.building.lowering import Lowering
from npuport.porting.building.nodes import keep_on_cpu, matching
from npuport.porting.building.pool import BuildPool
from npuport.porting.driver.buckets import MAX_BUCKETS, InputShapes, choose_buckets, opened
from npuport.porting.driver.coverage import checked_sizes, fixed_cases, open_cases, padded_cases
from npuport.porting.driver.envelope import EnvelopeSearch
from npuport.porting.driver.io import checked_state, find_constants, input_ports, output_ports
from npuport.porting.driver.padding import PaddingTrial
from npuport.porting.driver.pieces import refuse_pieces
from npuport.porting.driver.plugins import with_plugins
from npuport.porting.driver.precision import find_plan, replay_plan
from npuport.porting.driver.settings import GraphSettings
from npuport.porting.driver.size_limits import SizeLimits, find_size_limits
from npuport.porting.fp16_arithmetic.candidates import without_fp16_arithmetic
from npuport.porting.fp16_arithmetic.search import add_fp16_arithmetic, replay_fp16_arithmetic
from npuport.porting.int8.fitting import warn_of_cpu_work
from npuport.porting.int8.unstable import UnstableModel
from npuport.porting.plan import BucketPlan, GraphPlan, Plan, RepairKind
from npuport.porting.search.evaluate import VerifiedBuild
from npuport.porting.search.failure import PortFailure, check_programs
from npuport.porting.spec import GraphSpec
from npuport.reference.activations import typical_macs
from npuport.reference.cases import Case
from npuport.reference.model import Reference
from npuport.sources import Source
from npuport.sources.ports import quoted
from npuport.targets.protocol import Support

OnVerified = Callable[[BucketContext, Plan], None]
"""It is told the plan of a graph's last bucket, before the steps that leave that plan as it is."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PortedGraph:
    graph: Graph
    """Its stages still name their files as they are in the folders of the proofs' builds."""
    plan: GraphPlan
    verified_builds: Sequence[VerifiedBuild]
    cases: Sequence[Sequence[Case]]
    parity: GraphParity
    warnings: Sequence[str]
    context: BucketContext | None = None
    """That of the last bucket, for the report."""
    shared_files: Mapping[int, Path] = field(default_factory=dict)
    """By the place of a stage in each bucket, the file that serves them all."""


class GraphFailure(PortFailure):
    def __init__(self, cause: PortFailure, plan: GraphPlan, context: BucketContext | None = None) -> None:
        super().__init__(str(cause), cause.plan, cause.evaluation, cause.minimal)
        self.cause, self.graph_plan, self.context = cause, plan, context


def port_graph(
    graph: GraphSpec,
    reference: Reference,
    settings: GraphSettings,
    pool: BuildPool,
    stored: GraphPlan | None,
    on_verified: OnVerified,
) -> PortedGraph:
    """If its quantized or fused operators fail in their standard forms, the graph is tried as it is."""
    make_driver = partial(_GraphDriver, graph, reference, settings, pool, on_verified)
    driver = make_driver(stored, standard=stored.standard if stored else True)
    try:
        return driver.port()
    except GraphFailure as failure:
        if stored or not driver.has_standard_forms or isinstance(failure.cause, UnstableModel):
            raise
        note = f"Its quantized and fused operators stay as they are. {str(failure).splitlines()[0]}"
        log.info("%s", note)
        try:
            ported = make_driver(None, standard=False).port()
        except GraphFailure:
            raise failure from None
    return replace(ported, warnings=[*ported.warnings, note])


class _GraphDriver:
    def __init__(
        self,
        spec: GraphSpec,
        reference: Reference,
        settings: GraphSettings,
        pool: BuildPool,
        on_verified: OnVerified,
        stored: GraphPlan | None,
        standard: bool,
    ) -> None:
        self._standard, self.has_standard_forms, self._on_verified = standard, False, on_verified
        self._spec, self._reference, self._settings, self._pool, self._stored = spec, reference, settings, pool, stored
        self._constants = find_constants(spec.source, stored)
        free = [port for port in spec.source.inputs if port.name not in self._constants]
        self._choose_buckets = partial(choose_buckets, free, spec.source.samples.shapes, spec.shapes)
        self._seen = cache(partial(self._choose_buckets, limited=False))
        self._size_limits = find_size_limits(spec.source, self._seen()) if spec.source.guards else SizeLimits()
        self._padding = PaddingTrial(reference, spec.source.samples, self._constants, settings.limits)

    def port(self) -> PortedGraph:
        """Make one bucket with dynamic axes if the shapes vary and the target allows it, else one for each shape."""
        stored, gaps = self._stored, self._size_limits.gaps
        branches = f"The model's code branches on a size, and its export holds only where {gaps}."
        warnings = [f"{branches} The bundle takes its buckets' shapes only."] if gaps else []
        if stored and _is_open((sizes := _stored_buckets(stored, self._spec.source))[0]):
            if gaps:
                raise PortError(f"{branches} The plan leaves that size dynamic. Convert without --plan.")
            return self._port_buckets(sizes, [self._open_cases(sizes[0])])
        # The sizes of a custom operator are fixed in the manifest.
        may_open = self._pool.target.has_open_axes and not (stored or self._settings.operators or gaps)
        if may_open and len(seen := self._seen()) > 1 and (shapes := opened(seen)):
            cases = self._open_cases(shapes)
            try:
                if not any(None in shapes[name] for name in self._find_state(cases[0])):
                    return self._port_buckets([shapes], [cases])
            except GraphFailure as failure:
                if len(seen) > MAX_BUCKETS:
                    raise
                warnings.append(
                    f"It has a bucket for each shape, since one for all fails: {str(failure).splitlines()[0]}"
                )
                log.info("%s", warnings[0])
        ported = self._port_fixed(_stored_buckets(stored, self._spec.source), stored.padding) if stored else None
        ported = ported or self._port_few_buckets() or self._port_fixed(self._choose_buckets(), None)
        return replace(ported, warnings=[*warnings, *ported.warnings])

    def _open_cases(self, shapes: Mapping[str, OpenShape]) -> list[Case]:
        spec = self._spec
        return open_cases(spec.source.samples, self._reference, shapes, self._seen(), self._pool.scratch, spec.resizes)

    def _port_few_buckets(self) -> PortedGraph | None:
        """For samples of many lengths, if padding holds on the original and on the builds."""
        limits, listed = self._size_limits, (np.size(axis) for shape in self._spec.shapes.values() for axis in shape)
        if limits.gaps or not self._spec.pads or max(listed, default=1) > 1:
            return None
        if not (covering := self._padding.cover(self._seen(), not any(each.high for each in limits.ranges))):
            return None
        ported = self._port_fixed(*covering)
        if ported.graph.padding:
            return ported
        log.info("%s", ported.warnings[-1])
        for verified in ported.verified_builds:
            self._pool.discard(verified.deployment)
        return None

    def _port_fixed(self, sizes: Sequence[InputShapes], padding: Padding | None) -> PortedGraph:
        samples, reference, scratch = self._spec.source.samples, self._reference, self._pool.scratch
        cases = [
            padded_cases(samples, reference, each, padding, scratch)
            if padding
            else fixed_cases(samples, reference, each, scratch, self._spec.resizes)
            for each in sizes
        ]
        return self._port_buckets(sizes, cases, padding)

    def _port_buckets(
        self, sizes: Sequence[Mapping[str, Any]], cases: Sequence[Sequence[Case]], padding: Padding | None = None
    ) -> PortedGraph:
        spec, limits = self._spec, self._settings.limits
        plan = GraphPlan(
            constants={name: value.tolist() for name, value in self._constants.items()},
            outputs=tuple(spec.outputs) if spec.outputs else None,
            state=self._find_state(cases[0][0]),
            standard=self._standard,
            padding=padding,
            buckets=(),
        )
        builds: list[VerifiedBuild] = []
        buckets: list[Bucket] = []
        envelope = None
        for shapes, own in zip(sizes, cases, strict=True):
            if builds:
                builds[-1].deployment.close()
            if len(sizes) > 1:
                log.info("Preparing bucket %d of %d", len(builds) + 1, len(sizes))
                log.debug("Its input shapes are %s", shapes)
            prepared, context = self._prepare_bucket(shapes, own, plan.state)
            if context.takes_user_inputs and len(builds) == len(sizes) - 1:
                envelope = EnvelopeSearch(context, [case for each in cases for case in each])
                context = replace(context, while_building=envelope.prepare)
            plan, verified = self._port_bucket(plan, dict(shapes), prepared, context)
            builds.append(verified)
            stages = tuple(build.stage for build in verified.deployment.builds)
            buckets.append(
                Bucket(shapes=dict(shapes), stages=stages, **dict(figures(verified.deployment, context.macs)))
            )
        self._on_verified(context, verified.deployment.plan)
        graph = Graph(
            inputs=input_ports(cases[0][0], sizes),
            outputs=output_ports(list(cases[0][0].expected()), buckets),
            constants=plan.constants,
            state=plan.state,
            buckets=tuple(buckets),
            gated_in_parts=self._reference.selection is not None,
            **buckets[-1].model_dump(exclude={"shapes", "stages"}),
        )
        if envelope:
            beyond = {extreme for each in builds for extreme in each.deployment.plan.beyond_fp16}
            graph = graph.model_copy(
                update={"envelope": envelope.find(verified.deployment, verified.limits or limits, beyond)}
            )
        warnings = [
            f'"{name}" steers the model and is the same in all samples, so it is built in as {value}.'
            for name, value in plan.constants.items()
            if name not in spec.source.constants and not self._stored
        ]
        warnings += [warning for each in builds for warning in each.warnings]
        warnings += [*checked_sizes(sizes[0], cases[0]), *warn_of_cpu_work(graph, self._pool.target)]
        if (padding or len(buckets) > 1) and spec.pads and not self._size_limits.gaps:
            found = padding or self._padding.design(list(map(dict, sizes)))
            padded, runners = graph.model_copy(update={"padding": found}), [each.deployment for each in builds]
            if fault := found if isinstance(found, str) else self._padding.confirm(padded, runners):
                warnings.append(f"The bundle takes its buckets' shapes only: {fault}.")
            else:
                graph = padded
        if self._size_limits.ranges and (graph.padding or _is_open(sizes[0])):
            ranges = tuple(each for each in self._size_limits.ranges if each.input not in self._constants)
            graph = graph.model_copy(
                update={"envelope": (graph.envelope or Envelope()).model_copy(update={"sizes": ranges})}
            )
        return PortedGraph(graph, plan, builds, cases, _parity(builds, limits), warnings, context)

    def _prepare_bucket(
        self, shapes: Mapping[str, OpenShape], cases: Sequence[Case], state: Mapping[str, str]
    ) -> tuple[Prepared, BucketContext]:
        spec, settings, pool, selection = self._spec, self._settings, self._pool, self._reference.selection
        outputs = (*(spec.outputs or spec.source.outputs), *selection.tensors) if selection else spec.outputs
        prepared = prepare(spec.source.path, shapes, self._constants, outputs, standard=self._standard)
        self.has_standard_forms |= prepared.has_standard_forms
        bind(prepared.model, settings.operators, cases, pool.scratch)
        context = BucketContext(
            lowering=Lowering(prepared.model, pool.target),
            macs=typical_macs(prepared.model, cases[0], pool.scratch),
            cases=cases,
            reference=self._reference,
            limits=settings.limits,
            pool=pool,
            state=state,
            allow_cpu=settings.allow_cpu,
            options=settings.precision,
            takes_user_inputs=spec.keep_original,
            object_errors=spec.object_errors,
            quantized=spec.source.quantized,
            ranges=prepared.ranges,
        )
        return prepared, context

    def _port_bucket(
        self, so_far: GraphPlan, shapes: dict[str, OpenShape], prepared: Prepared, context: BucketContext
    ) -> tuple[GraphPlan, VerifiedBuild]:
        """One more bucket, and the graph's plan with that bucket's added."""
        spec, settings, pool = self._spec, self._settings, self._pool

        def ending_in(plan: Plan) -> GraphPlan:
            before, after = prepared.nodes_before, prepared.nodes_after
            last = BucketPlan(
                shapes=shapes, plan=plan, nodes_before=before, nodes_after=after, preparation=prepared.steps
            )
            return so_far.model_copy(update={"buckets": (*so_far.buckets, last)})

        try:
            if context.quantized and not (self._standard or self._stored or settings.allow_cpu):
                refuse_pieces(context.lowering)
            if self._stored:
                stored = self._stored.buckets[len(so_far.buckets)].plan
                verified = replay_plan(context, stored, settings.repairs_plan)
                verified = replay_fp16_arithmetic(context, verified)
            else:
                hint = without_fp16_arithmetic(so_far.buckets[-1].plan) if so_far.buckets else None
                verified = add_fp16_arithmetic(
                    context, find_plan(context, _start_plan(prepared.model, spec, pool.target), hint)
                )
            check_programs(context, verified.deployment.plan)
            verified = with_plugins(context, verified)
        except PortFailure as failure:
            raise GraphFailure(failure, ending_in(failure.plan), context) from None
        return ending_in(verified.deployment.plan), verified

    def _find_state(self, case: Case) -> dict[str, str]:
        inputs = {name: array for name, array in case.inputs().items() if name not in self._constants}
        stated = self._stored.state if self._spec.state is None and self._stored else self._spec.state
        return find_state(inputs, case.expected()) if stated is None else checked_state(stated, inputs, case.expected())


def _is_open(shapes: Mapping[str, OpenShape]) -> bool:
    return any(None in shape for shape in shapes.values())


def _stored_buckets(stored: GraphPlan, source: Source) -> list[InputShapes]:
    given = {name: len(shape) for name, shape in source.samples.shapes[0].items() if name not in stored.constants}
    for bucket in stored.buckets:
        if any(port.name in bucket.plan.pixels and port.dtype != "uint8" for port in source.inputs):
            raise InputError("The plan is for a bundle that takes pixels. Pass --input uint8.")
        if {name: len(shape) for name, shape in bucket.shapes.items()} != given:
            raise InputError(
                f"The plan is for a model with the inputs {bucket.shapes}; this one has {quoted([*given])}."
            )
    return [bucket.shapes for bucket in stored.buckets]  # type: ignore[misc]


def _start_plan(model: ir.Model, spec: GraphSpec, target: Support) -> Plan:
    plan = Plan(pixels=tuple(spec.pixels), int8_weights=spec.int8_weights)
    if spec.exact_weights:
        plan = plan.model_copy(update={"disabled_rules": tuple(target.rounding_rules)})
    if spec.decodes_on_cpu and not spec.outputs and (tail := find_decoding_tail(model.graph)):
        reason = "they decode the head convolutions' results, which is faster and more exact on the CPU"
        kind: RepairKind = "cpu" if any(map(target.refusal, tail.nodes)) else "speed"
        plan = keep_on_cpu(plan.model_copy(update={"built_in_tail": True}), tail.nodes, reason, "Moved to", kind)
    for pattern in spec.cpu:
        plan = keep_on_cpu(plan, matching(model, "--cpu", pattern), f'--cpu "{pattern}"')
    return plan


def _parity(verified_builds: Sequence[VerifiedBuild], limits: Limits) -> GraphParity:
    """The figures of the worst bucket."""

    def badness(comparison: Comparison) -> tuple[bool, float]:
        return comparison.verdict != "pass", comparison.severity

    return GraphParity(
        comparison=max((verified.comparison for verified in verified_builds), key=badness),
        held_out=max(
            (verified.confirmation for verified in verified_builds if verified.confirmation), key=badness, default=None
        ),
        drift=max((verified.drift for verified in verified_builds if verified.drift), key=badness, default=None),
        limits=max((verified.limits or limits for verified in verified_builds), key=lambda each: each.nrmse),
        arm=max(
            (verified.arm for verified in verified_builds if verified.arm),
            key=lambda arm: badness(arm.comparison),
            default=None,
        ),
        tail=min(
            (verified.tail for verified in verified_builds if verified.tail),
            key=lambda tail: tail.pass_chance,
            default=None,
        ),
    )
