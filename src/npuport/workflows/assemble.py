"""Lays converted graphs out as a bundle's files."""

import importlib.metadata
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from npuport.bundle.folder import digest
from npuport.bundle.manifest import Graph, Manifest, OperatorFiles, Precision, Stage, StageSummary
from npuport.bundle.paths import name_golden, reference_name
from npuport.npz import write_npz
from npuport.operators.registry import Operator, source_folder
from npuport.porting.building.figures import combined
from npuport.porting.driver.graph import PortedGraph
from npuport.porting.spec import ModelSpec
from npuport.reference.cases import Case
from npuport.runtime.model import Model
from npuport.targets.protocol import Build, Target

GOLDEN_PER_BUCKET = 2
# Above this many bytes a bucket keeps one, or golden/ would outweigh the model.
LARGE_CASE = 2**24


def assemble(
    contents: Path, spec: ModelSpec, graphs: Mapping[str, PortedGraph], target: Target, precision: Precision
) -> Manifest:
    """Move the stages and golden samples into `contents`, and describe them."""
    _copy_assets(contents, spec)
    laid = {name: _graph(contents, name, ported, spec.graphs[name].keep_original) for name, ported in graphs.items()}
    versions = {package: importlib.metadata.version(package) for package in ("npuport", "onnx", "onnxruntime")}
    return _manifest(spec, laid, target.name, precision, {**versions, **target.tools})


def with_operators(contents: Path, manifest: Manifest, operators: Sequence[Operator]) -> Manifest:
    """Add the libraries that were checked, and the packages that they were built from."""
    records = {}
    for operator in operators:
        package, libraries = operator.package, {}
        package.write(contents / source_folder(package.name))
        for platform, path in operator.libraries.items():
            # A process knows a loaded library by its path, so other code must have another.
            libraries[platform] = f"operators/{platform}.{digest(path)[:12]}/{path.name}"
            (contents / libraries[platform]).parent.mkdir(parents=True)
            shutil.copyfile(path, contents / libraries[platform])
        records[package.name] = OperatorFiles.model_validate(
            {"device": operator.device, "signature": package.signature, "libraries": libraries}
        )
    return manifest.model_copy(update={"operators": records})


def as_model(contents: Path, spec: ModelSpec, graphs: Mapping[str, PortedGraph], target: str) -> Model:
    """The bundle that these graphs would make, running on the builds that passed their gates."""
    _copy_assets(contents, spec)
    verified_builds = (verified for ported in graphs.values() for verified in ported.verified_builds)
    builds = {id(build.stage): build for verified in verified_builds for build in verified.deployment.builds}
    manifest = _manifest(spec, {name: ported.graph for name, ported in graphs.items()}, target, "auto", {})
    return Model(manifest, lambda stage: builds[id(stage)], file=contents.joinpath)


def _manifest(
    spec: ModelSpec, graphs: dict[str, Graph], target: str, precision: Precision, tools: dict[str, str]
) -> Manifest:
    stages = [stage for graph in graphs.values() for bucket in graph.buckets for stage in bucket.stages]
    return Manifest(
        model=spec.name,
        revision=spec.revision,
        target=target,
        precision=precision,
        graphs=graphs,
        task=spec.task,
        stages=tuple(StageSummary(name=stage.name, device=stage.device, file=stage.file) for stage in stages),
        tools=tools,
        **dict(combined(list(graphs.values()), [spec.graphs[name].calls for name in graphs])),
    )


def _copy_assets(contents: Path, spec: ModelSpec) -> None:
    for name, path in spec.assets.items():
        (contents / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, contents / name)


def _graph(contents: Path, name: str, ported: PortedGraph, verifiable: bool) -> Graph:
    buckets, shared = [], {index: f"{name}.{index}{path.suffix}" for index, path in ported.shared_files.items()}
    for index, file in shared.items():
        ported.shared_files[index].rename(contents / file)
    for number, (bucket, verified) in enumerate(zip(ported.graph.buckets, ported.verified_builds, strict=True)):
        prefix = f"{name}.b{number}" if len(ported.verified_builds) > 1 else name
        stages = [
            _stage(contents, f"{prefix}.{index}", build, shared.get(index))
            for index, build in enumerate(verified.deployment.builds)
        ]
        builds = verified.plugins.builds if verified.plugins else ()
        others = [_stage(contents, f"{prefix}.plugin{index}", build) for index, build in enumerate(builds)]
        buckets.append(bucket.model_copy(update={"stages": tuple(stages), "plugin_stages": tuple(others)}))
    (contents / name_golden(name, 0).stem).parent.mkdir(parents=True)
    kept = (cases[: 1 if _count_bytes(cases[0]) > LARGE_CASE else GOLDEN_PER_BUCKET] for cases in ported.cases)
    for number, case in enumerate(case for cases in kept for case in cases):
        write_npz(contents / name_golden(name, number).inputs, case.inputs())
        write_npz(contents / name_golden(name, number).outputs, case.expected())
    reference = reference_name(name) if verifiable else None
    return ported.graph.model_copy(update={"buckets": tuple(buckets), "reference": reference})


def _count_bytes(case: Case) -> int:
    return case.answer.stat().st_size + sum(array.nbytes for array in case.inputs().values())


def _stage(contents: Path, name: str, build: Build, shared_file: str | None = None) -> Stage:
    changes: dict[str, object] = {"name": name}
    if shared_file:
        changes |= {"file": shared_file, "dynamic": build.stage.device == "npu"}
    for field, folder in (("file", ""), ("weights", ""), ("source", "source/")):
        if field not in changes and (old := getattr(build.stage, field)):
            changes[field] = new = f"{folder}{name}{PurePosixPath(old).suffix}"
            (contents / folder).mkdir(exist_ok=True)
            (build.folder / old).rename(contents / new)
    return build.stage.model_copy(update=changes)
