"""`npuport.verify`: puts a published bundle through its gate again."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from npuport import isolation
from npuport.arrays import Tensors
from npuport.bundle.folder import Bundle, read_bundle
from npuport.bundle.manifest import Envelope
from npuport.bundle.paths import list_golden
from npuport.errors import InputError
from npuport.loading import check_run_options, open_bundle
from npuport.npz import read_npz
from npuport.options import Given, Request
from npuport.parity.alignment import alignment_for, is_gated_in_parts
from npuport.parity.gate import compare
from npuport.parity.limits import Limits
from npuport.parity.record import GraphParity, Parity, TaskParity, read_parity
from npuport.parity.state import drift
from npuport.running import built_in
from npuport.runtime.envelope import OTHER_SIZES, find_size_problems
from npuport.runtime.model import Model
from npuport.targets.backend import RunOptions
from npuport.targets.isolated_onnx import WORKER

OpenModel = Callable[[Bundle], Model]


class Original(NamedTuple):
    """The files of a recipe's model, which its bundle does not hold whole."""

    model: str | Path | None = None
    tokens: str | Path | None = None
    vocoder: str | Path | None = None


class _Findings(NamedTuple):
    graphs: dict[str, GraphParity]
    task: TaskParity | None = None
    reference: str | None = None
    """Where new samples have run through the original."""


def verify(
    bundle: str | Path,
    samples: Given | None = None,
    *,
    arm: bool = False,
    vulkan: bool = False,
    original: str | Path | None = None,
    tokens: str | Path | None = None,
    vocoder: str | Path | None = None,
) -> Parity:
    """Put a bundle through its gate again, under the limits that it was made with.

    Args:
        bundle: A folder that `convert` has published.
        samples: New samples, in any form that `convert` takes. They are compared with the ONNX copy in the bundle,
            which for a PyTorch model is its export. Without them the golden samples are used.
        arm: Whether to run ncnn stages on the ARM kernels of stock ncnn with default options, as an app would. That
            takes qemu, unless this CPU has those kernels.
        vulkan: Whether to run ncnn stages on this machine's GPU.
        original: The model that a bundle for speech, embeddings or generation was made from. Such a bundle lacks its
            whole original, so new samples need it. A model from the hub is found by its name.
        tokens: The original's tokens, as `convert` took them.
        vocoder: The original's vocoder, as `convert` took it.

    Returns:
        The `verdict`, whether it has `passed`, and the figures. A failed gate raises no error.

    Raises:
        InputError: The bundle is damaged, or the samples do not fit it.
        MissingError: This machine lacks the engine or the emulator.
    """
    opened = read_bundle(bundle)
    with check_run_options(opened, RunOptions()).open_engines_to_verify(opened, arm, vulkan) as engines:
        open_model = partial(open_bundle, engines=engines)
        parity = verify_on(opened, samples, open_model, engines.description, Original(original, tokens, vocoder))
    warnings = filter(None, (engines.warning, None if parity.passed else engines.advice))
    return parity.model_copy(update={"warnings": (*parity.warnings, *warnings)})


def verify_on(
    bundle: Bundle, samples: Given | None, open_model: OpenModel, engine: str | None, original: Original | None = None
) -> Parity:
    """`verify` on what `open_model` gives. `engine` says what that is, where it is not what the conversion ran on."""
    recorded, original = read_parity(bundle), original or Original()
    by_recipe = samples is not None and _needs_recipe(bundle, samples)
    if any(original) and not by_recipe:
        raise InputError(
            "--original, --tokens and --vocoder are for a bundle of several graphs, and go with --samples."
        )
    if samples is not None and by_recipe:
        found = _judge_by_recipe(bundle, samples, original, recorded, open_model)
    elif samples is not None:
        found = _judge_samples(bundle, samples, recorded.limits, open_model, with_task=True)
    elif _can_follow_selection(bundle):
        golden = list_golden(bundle.manifest, next(iter(bundle.manifest.graphs)))
        feeds = [read_npz(bundle.file(each.inputs)) for each in golden]
        found = _Findings(_judge_samples(bundle, feeds, recorded.limits, open_model, with_task=False).graphs)
    else:
        with open_model(bundle) as model:
            found = _Findings(_judge_golden(bundle, model, recorded))
    count = found.task.samples if by_recipe and found.task else min(g.comparison.samples for g in found.graphs.values())
    changes = {"samples": count, "held_out": 0, "engine": engine or recorded.evidence.engine}
    if found.reference:
        framework = recorded.evidence.framework if by_recipe else "onnxruntime"
        changes |= {"held_out": count, "synthetic": False, "reference": found.reference, "framework": framework}
    evidence = recorded.evidence.model_copy(update=changes)
    return Parity.of(
        precision=recorded.precision, limits=recorded.limits, evidence=evidence, graphs=found.graphs, task=found.task
    )


def _can_follow_selection(bundle: Bundle) -> bool:
    """Whether the original can select as the bundle does. A board's copy lacks the original."""
    graph = next(iter(bundle.manifest.graphs.values()))
    return is_gated_in_parts(bundle.manifest) and (bundle.folder / str(graph.reference)).is_file()


def _judge_golden(bundle: Bundle, model: Model, recorded: Parity) -> dict[str, GraphParity]:
    def replay(graph: str) -> Iterator[tuple[str, Tensors, Tensors]]:
        for sample in list_golden(bundle.manifest, graph):
            expected = read_npz(bundle.file(sample.outputs))
            actual = model.run(read_npz(bundle.file(sample.inputs)), graph=graph)
            yield sample.inputs, expected, alignment_for(bundle.manifest.task)(expected, actual)

    limits = {name: recorded.graphs[name].limits or recorded.limits for name in bundle.manifest.graphs}
    return {name: GraphParity(comparison=compare(replay(name), own)) for name, own in limits.items()}


# The functions below import the converter, which a board lacks. It can still verify on the golden samples.


def _needs_recipe(bundle: Bundle, samples: Given) -> bool:
    """A recipe's model that is one graph, and whose original is in the bundle, takes arrays too."""
    from npuport.recipes import find_recipe
    from npuport.sources.samples import find

    task, graph = bundle.manifest.task, next(iter(bundle.manifest.graphs.values()))
    return bool(task and find_recipe(task.kind)) and not (graph.reference and find(samples).kind == "arrays")


def _judge_by_recipe(
    bundle: Bundle, samples: Given, original: Original, recorded: Parity, open_model: OpenModel
) -> _Findings:
    """The graphs on their golden samples, and the whole task on the new ones."""
    from npuport.operators.registry import build_operators_of
    from npuport.recipes import find_recipe
    from npuport.sources.files import locate
    from npuport.sources.models.hub import pin_name

    manifest = bundle.manifest
    recipe, stored = (
        find_recipe(manifest.task.kind if manifest.task else None),
        next(iter(manifest.graphs.values())).reference,
    )
    if not (recipe and recipe.judge_bundle):
        raise InputError("This bundle's task cannot run new samples through its original. Leave out --samples.")
    stored = stored or recipe.stored_original
    named = original.model or (stored and bundle.file(stored)) or pin_name(manifest.model, manifest.revision)
    if not named:
        raise InputError(f"The bundle lacks its whole original, {manifest.model}. Name that with --original.")
    with isolation.server(WORKER) as server, open_model(bundle) as model:
        scratch, files = Path(tempfile.mkdtemp(dir=server.folder)), locate(named)
        request = Request(named, samples, task=recipe.task, tokens=original.tokens, vocoder=original.vocoder)
        request = replace(request, operators=build_operators_of(bundle, scratch))
        if not (recipe.takes_others or recipe.recognises(request, files)):
            raise InputError(f"{named} is not {recipe.family}.")
        task, reference = recipe.judge_bundle(request, files, model, scratch)
        task = task.model_copy(update={"approximations": recorded.task.approximations if recorded.task else ()})
        return _Findings(_judge_golden(bundle, model, recorded), task, reference)


def _judge_samples(bundle: Bundle, given: Given, limits: Limits, open_model: OpenModel, with_task: bool) -> _Findings:
    from npuport import sources
    from npuport.operators.registry import build_operators_of
    from npuport.recipes import find_task
    from npuport.recipes.images import TaskSamples
    from npuport.reference.cases import make_cases
    from npuport.reference.model import open_reference
    from npuport.reference.onnx import describe_onnx
    from npuport.sources.models.onnx_file import inputs_of, read_graph

    manifest, task = bundle.manifest, bundle.manifest.task
    (name, graph), *others = manifest.graphs.items()
    if others or graph.reference is None:
        raise InputError("This bundle holds no single original to run new samples through. Leave out --samples.")
    original, constants = bundle.file(graph.reference), built_in(graph)
    with contextlib.ExitStack() as stack:
        scratch = Path(tempfile.mkdtemp(dir=stack.enter_context(isolation.server(WORKER)).folder))
        inputs = inputs_of(read_graph(original))
        # The original may leave open a batch size that the bundle has fixed.
        batches = {port.name: port.shape[0] for port in graph.inputs if port.shape and port.shape[0]}
        samples = sources.load_samples(given, inputs, task, constants, scratch, batches=batches)
        for label, shapes in zip(samples.names, samples.shapes, strict=True):
            for _, problem in find_size_problems(shapes, graph.envelope or Envelope()):
                raise InputError(f"The bundle has no reference for {label}. {problem} {OTHER_SIZES}")
        operators = build_operators_of(bundle, scratch)
        reference = open_reference(original, task, operators, scratch, in_parts=is_gated_in_parts(manifest))
        stack.callback(reference.close)
        model = stack.enter_context(open_model(reference.selection.exposed(bundle) if reference.selection else bundle))
        cases = make_cases(samples, reference, scratch)
        comparison = compare((reference.pair(case, model.run(case.inputs())) for case in cases), limits)
        drifted = drift(reference, model, samples, graph.state, limits) if graph.state else None
        judged = None
        if with_task and task and task.picture and (known := find_task(task.kind)):
            outputs = tuple(port.name for port in graph.outputs)
            source = sources.Source(
                manifest.model, original, inputs, outputs, samples, False, constants, None, task, operators=operators
            )
            judged = known.judge(TaskSamples(source, task, task.picture), model)
    graphs = {name: GraphParity(comparison=comparison, drift=drifted)}
    return _Findings(graphs, judged, describe_onnx([original], operators))
