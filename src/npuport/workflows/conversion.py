"""One conversion: converts each graph, judges the task, and publishes the bundle or the failure."""

import contextlib
import logging
import math
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from npuport import recipes, targets
from npuport.bundle.manifest import Manifest
from npuport.bundle.paths import reference_name
from npuport.bundle.publish import check_destination, publish
from npuport.errors import InputError, PortError
from npuport.graph.precision.adjustments import ADJUSTMENTS
from npuport.graph.rewrites import RULES
from npuport.options import ConvertOptions
from npuport.parity.alignment import has_selection_ops
from npuport.parity.limits import limits_for
from npuport.parity.record import PARITY, Evidence, GraphParity, Parity, TaskParity
from npuport.porting.building.pool import BuildPool
from npuport.porting.driver.cpu_graph import port_cpu_graph
from npuport.porting.driver.graph import GraphFailure, PortedGraph, port_graph
from npuport.porting.driver.pieces import warn_of_pieces
from npuport.porting.driver.settings import GraphSettings
from npuport.porting.driver.shared_files import share_files
from npuport.porting.plan import PLAN, GraphPlan, Plan, PlanFile, read_plan
from npuport.porting.search.failure import PortFailure
from npuport.porting.spec import GraphSpec, ModelSpec, not_judged
from npuport.reference.model import PYTORCH, Reference, follow_selection, open_reference
from npuport.reference.onnx import copy_original, describe_onnx
from npuport.report.page import Report
from npuport.runtime.trust import trust
from npuport.sources.ports import quoted
from npuport.targets.protocol import HasFp16Kernels
from npuport.workflows import reuse
from npuport.workflows.assemble import as_model, assemble, with_operators
from npuport.workflows.failure_folder import clear_failure, failure_folder, write_failure
from npuport.workflows.reporting import Reporter

_QUANTIZED = "The model is quantized already, so it is judged by the INT8 gate, whatever the precision."

log = logging.getLogger(__name__)


def run_conversion(options: ConvertOptions, scratch: Path) -> tuple[Manifest, Parity, PlanFile]:
    settings = GraphSettings.of(options)
    check_destination(options.destination)
    stored = _read_fitting_plan(options)
    request = replace(options, planned_decoder=stored.decoder) if stored else options
    spec = recipes.build_spec(request, options.target, settings.precision.precision, scratch)
    _check_graphs(options, stored, list(spec.graphs))
    with contextlib.ExitStack() as stack:
        target = stack.enter_context(targets.open_target(options.target, options.toolkit, options.toolkit_python))
        key = reuse.find_key(options, spec, target)
        if key and (records := reuse.publish_again(key, options.destination, scratch)):
            clear_failure(failure_folder(options.destination))
            return records
        attempt = _Attempt(options, settings, stored, spec, stack, scratch)
        pool = stack.enter_context(BuildPool(target, scratch, options.time_budget))
        if options.fp16_arithmetic and isinstance(target, HasFp16Kernels):
            stack.enter_context(target.open_fp16_kernels())  # If they cannot be had, say so before the first build.
        while failure := attempt.run(pool):
            if not (following := attempt.retry(failure)):
                raise PortError(attempt.fail(pool, failure))
            attempt = following
        attempt.share_files(pool)
    records = attempt.publish(pool)
    if key:
        reuse.remember(key, options.destination)
    return records


class _Attempt:
    """One model spec on its way through both levels of the gate."""

    def __init__(
        self,
        options: ConvertOptions,
        settings: GraphSettings,
        stored: PlanFile | None,
        spec: ModelSpec,
        stack: contextlib.ExitStack,
        scratch: Path,
    ) -> None:
        outputs = next(iter(stored.graphs.values())).outputs if stored else options.outputs
        self._options, self._settings, self._stored, self._stack, self._scratch = (
            options,
            settings,
            stored,
            stack,
            scratch,
        )
        self._spec = _end_early(spec, outputs, asked=bool(options.task))
        self._contents = Path(tempfile.mkdtemp(dir=scratch, prefix="bundle-"))
        self._ported: dict[str, PortedGraph] = {}
        self._plans: dict[str, GraphPlan] = {}
        self._parities: dict[str, GraphParity] = {}
        self._task: TaskParity | None = None
        self._notes: list[str] = []
        self._most_held_out = math.inf
        """How many samples have had no say in the task's gate of any earlier attempt."""
        self._reporter = Reporter(stack.enter_context(ThreadPoolExecutor(1)))
        self._graphs = {name: self._open_graph(name, graph, outputs) for name, graph in self._spec.graphs.items()}

    def run(self, pool: BuildPool) -> PortFailure | None:
        for name, (graph, reference) in self._graphs.items():
            if len(self._graphs) > 1:
                log.info("Converting the graph %s", name)
            settings, stored = self._settings.for_graph(graph), self._stored.graphs[name] if self._stored else None
            try:
                if graph.cpu_file:
                    ported = port_cpu_graph(graph, reference, settings, pool)
                else:
                    ported = port_graph(graph, reference, settings, pool, stored, self._reporter.start)
            except GraphFailure as failure:
                self._plans[name] = failure.graph_plan
                if comparison := failure.evaluation and failure.evaluation.comparison:
                    self._parities[name] = GraphParity(comparison=comparison)
                return failure
            self._ported[name], self._plans[name], self._parities[name] = ported, ported.plan, ported.parity
        return self._judge_task()

    def retry(self, failure: PortFailure) -> "_Attempt | None":
        """The next try after a failed gate: less of the model in INT8, or else fewer approximations."""
        settings, spec = self._settings, self._spec
        in_int8 = any(ported.graph.int8_share for ported in self._ported.values())
        if self._task and in_int8 and not self._stored and (stricter := settings.precision.tighten()):
            settings, change = replace(settings, precision=stricter), "fewer layers are in INT8"
        elif spec.fallback:
            spec, change = replace(spec.fallback(), revision=spec.revision), "an approximation is turned off"
        else:
            return None
        for verified in (each for ported in self._ported.values() for each in ported.verified_builds):
            verified.deployment.close()
        shutil.rmtree(self._contents)
        following = _Attempt(self._options, settings, self._stored, spec, self._stack, self._scratch)
        following._notes = [*self._notes, f"A first try failed, so {change}. {str(failure).splitlines()[0]}"]
        following._most_held_out = self._most_held_out
        log.info("%s", following._notes[-1])
        return following

    def share_files(self, pool: BuildPool) -> None:
        for name, ported in self._ported.items():
            deployments = [verified.deployment for verified in ported.verified_builds]
            files = share_files(pool, deployments, [cases[0] for cases in ported.cases])
            self._ported[name] = replace(ported, shared_files=files)

    def publish(self, pool: BuildPool) -> tuple[Manifest, Parity, PlanFile]:
        output, contents = self._options.destination, self._contents
        precision = self._settings.precision.precision
        kept = self._spec.graphs.items()
        if precision == "fp16" and any(g.source.quantized and self._ported[name].graph.int8_share for name, g in kept):
            precision = "int8"
        manifest = assemble(contents, self._spec, self._ported, pool.target, precision)
        manifest = with_operators(contents, manifest, self._options.operators)
        for name, text in self._write_records(pool, manifest, None).items():
            (contents / name).write_text(text, encoding="utf-8")
        manifest = publish(contents, manifest, output)
        if manifest.operators:
            try:
                trust(output)
            except InputError as error:
                log.warning("%s", error)
        clear_failure(failure_folder(output))
        return manifest, self._make_parity(pool), self._plan

    def fail(self, pool: BuildPool, failure: PortFailure) -> str:
        """Leave the evidence beside the output, and return the whole message."""
        if isinstance(failure, GraphFailure):
            bucket = len(failure.graph_plan.buckets) - 1
            self._reporter.study(next(reversed(self._plans)), bucket, failure.context, failure.plan)
        records = self._write_records(pool, None, str(failure))
        return write_failure(failure, records, failure_folder(self._options.destination))

    @property
    def _plan(self) -> PlanFile:
        options, precision = self._options, self._settings.precision.precision
        return PlanFile(
            target=options.target,
            precision=precision,
            graphs=self._plans,
            operators=_name_operators(options),
            decoder=self._spec.decoder,
        )

    def _make_parity(self, pool: BuildPool, failure: str | None = None) -> Parity:
        spec, made = self._spec, [graph.source for graph in self._spec.graphs.values()]
        samples = min(len(source.samples) for source in made)
        held = (each.held_out for ported in self._ported.values() for each in ported.verified_builds)
        held_out = 0 if failure else int(min(samples, self._most_held_out, *held))
        eager = any(reference.runner is graph.source.eager for graph, reference in self._graphs.values())
        evidence = Evidence(
            synthetic=any(source.synthetic for source in made),
            samples=samples,
            held_out=held_out,
            engine=pool.target.engine,
            reference=spec.reference
            or (PYTORCH if eager else describe_onnx((s.path for s in made), self._options.operators)),
            framework=spec.framework if eager else "onnxruntime",
        )
        warnings = [*spec.warnings, *self._notes, *_list_graph_warnings(self._ported)]
        warnings += self._reporter.warnings
        if failure or not held_out:
            warnings.append(
                failure or "The search used every sample. Check the bundle on others with `npuport verify`."
            )
        own = (each for name, each in self._parities.items() if not spec.graphs[name].precision)
        used = [graph.limits for graph in own if graph.limits and not failure]
        limits = max(used, key=lambda each: each.nrmse, default=self._settings.limits)
        precision, quantized = self._settings.precision.precision, any(source.quantized for source in made)
        precision = "int8" if quantized and precision == "fp16" else precision
        builds = (each.deployment for ported in self._ported.values() for each in ported.verified_builds[-1:])
        headlines = [
            *spec.headlines,
            *filter(None, (warn_of_pieces(each.plan, each.parts) for each in builds)),
            *[_QUANTIZED] * quantized,
        ]
        parity = Parity.of(
            precision="fp16" if limits == limits_for("fp16") else precision,
            headlines=headlines,
            limits=limits,
            evidence=evidence,
            graphs=self._parities,
            task=self._task,
            warnings=dict.fromkeys(warnings),
        )
        return parity.model_copy(update={"verdict": "fail", "passed": False}) if failure else parity

    def _write_records(self, pool: BuildPool, manifest: Manifest | None, failure: str | None) -> dict[str, str]:
        for name, ported in self._ported.items():
            builds = ported.verified_builds
            self._reporter.study(name, len(builds) - 1, ported.context, builds[-1].deployment)
        parity, folder = self._make_parity(pool, failure), self._contents if manifest else None
        report = Report(self._spec.name, parity, self._plan, self._reporter.graphs, manifest, folder, failure)
        page = self._reporter.page(report)
        # Made again, since a report that failed adds a warning.
        records = {PLAN: self._plan, PARITY: self._make_parity(pool, failure)}
        return page | {name: record.model_dump_json(indent=1) for name, record in records.items()}

    def _judge_task(self) -> PortFailure | None:
        """A failure steers the next attempt. The held-out samples have no say in that if the others fail alone."""
        spec = self._spec
        if not spec.judge:
            return None
        log.info("Judging the whole pipeline")
        with as_model(self._contents, spec, self._ported, self._options.target) as model:
            self._task = spec.judge(model)
            if self._task.passed:
                return None
            used = spec.judge_used(model) if spec.judge_used else None
        held_out = self._task.samples - used.samples if used and not used.passed else 0
        self._most_held_out = min(self._most_held_out, held_out)
        return PortFailure(f"Each graph passes its gate, but the task does not: {self._task.problems[0]}", Plan())

    def _open_graph(self, name: str, graph: GraphSpec, outputs: Sequence[str] | None) -> tuple[GraphSpec, Reference]:
        """The graph with the user's options, and what it is compared with."""
        options, original = self._options, graph.source.path
        if graph.keep_original or not graph.cpu_file:  # `layers` needs it for each graph that is converted
            original = self._contents / reference_name(name)
            original.parent.mkdir(exist_ok=True)
            copy_original(graph.source.path, outputs, original)
        eager, task = None if outputs else graph.source.eager, self._spec.task
        in_parts = has_selection_ops(task) and not outputs
        reference = open_reference(original, task, options.operators, self._scratch, eager, in_parts=in_parts)
        if graph.keep_original and not in_parts:
            reference = follow_selection(reference, original, graph.source, self._scratch)
        state = graph.state if options.state is None else options.state
        graph = replace(graph, outputs=outputs, cpu=(*graph.cpu, *dict.fromkeys(options.cpu)), state=state)
        return graph, self._stack.enter_context(contextlib.closing(reference))


def _end_early(spec: ModelSpec, outputs: Sequence[str] | None, asked: bool) -> ModelSpec:
    """With --outputs, a bundle keeps only a task that the user has `asked` for, and that can still decode it."""
    if not outputs or not spec.task or not (kind := spec.task.kind):
        return spec
    plain = replace(spec, task=spec.task.model_copy(update={"kind": None}), judge=None)
    if not asked:
        return plain
    if lacking := [name for name in spec.task_outputs if name not in outputs]:
        reason = f"The bundle cannot {kind}: that reads {quoted(lacking)}, which --outputs has cut off."
        return replace(plain, judge=not_judged(reason))
    if spec.task_outputs:
        return spec
    return replace(spec, judge=not_judged("The task's own gate has not run, because --outputs changes the model."))


def _list_graph_warnings(graphs: Mapping[str, PortedGraph]) -> Iterator[str]:
    """A warning that does not hold for every graph names those for which it does."""
    for warning in dict.fromkeys(warning for graph in graphs.values() for warning in graph.warnings):
        names = [name for name, graph in graphs.items() if warning in graph.warnings]
        yield warning if len(names) == len(graphs) else f"For {', '.join(names)}: {warning}"


def _name_operators(options: ConvertOptions) -> tuple[str, ...]:
    return tuple(sorted(operator.package.name for operator in options.operators))


def _read_fitting_plan(options: ConvertOptions) -> PlanFile | None:
    if not options.plan:
        return None
    stored = read_plan(options.plan)
    if stored.precision != options.precision:
        raise InputError(f"The plan is for {stored.precision}. Pass --precision {stored.precision}.")
    if stored.operators != _name_operators(options):
        raise InputError(f"The plan is for the custom operators {list(stored.operators)}. Pass those with --op.")
    buckets = [bucket for graph in stored.graphs.values() for bucket in graph.buckets]
    if unknown := {step.rule for bucket in buckets for step in bucket.plan.rewrites} - {*RULES, *ADJUSTMENTS}:
        raise InputError(f"The plan has rewrites that this npuport lacks: {sorted(unknown)}. Upgrade npuport.")
    return stored


def _check_graphs(options: ConvertOptions, stored: PlanFile | None, graphs: list[str]) -> None:
    if stored and [name for name, graph in stored.graphs.items() if graph.buckets] != graphs:
        raise InputError(f"The plan is for the graphs {list(stored.graphs)}, and this model has {graphs}.")
    if len(graphs) > 1 and (options.outputs or options.state or options.operators):
        raise InputError(
            f"--outputs, --state and --op are for a model of one graph, and this one is cut into {graphs}."
        )
