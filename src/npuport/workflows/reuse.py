"""Publishes an earlier conversion's bundle again, where nothing that it was made from has changed."""

import contextlib
import dataclasses
import importlib.metadata
import itertools
import logging
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import npuport
from npuport import build_cache
from npuport.bundle.folder import digest, read_bundle
from npuport.bundle.manifest import Manifest
from npuport.bundle.publish import publish
from npuport.cache import cache_limit, size_of
from npuport.errors import InputError
from npuport.options import ConvertOptions
from npuport.parity.record import Parity, read_parity
from npuport.porting.plan import PlanFile, read_plan
from npuport.porting.spec import ModelSpec
from npuport.sources.models.onnx_file import read_graph, weight_files
from npuport.targets.protocol import HasFp16Kernels, Target

_LIBRARIES = ("numpy", "onnx", "onnx-ir", "onnxruntime")
# The spec holds what the first two name, and the last has no effect on a bundle.
_UNKEYED = ("model", "samples", "output")
# A larger bundle would push too many builds out of the cache.
LARGEST_SHARE = 1 / 8

log = logging.getLogger(__name__)


def find_key(options: ConvertOptions, spec: ModelSpec, target: Target) -> str | None:
    """None where the result also depends on what no key can hold: Python code, other files, or an ARM emulator."""
    (graph, *others), may_emulate = spec.graphs.values(), options.fp16_arithmetic or options.precision == "auto"
    if others or spec.judge or graph.source.eager or options.operators or options.plan or not target.tools:
        return None
    if build_cache.is_off() or (may_emulate and isinstance(target, HasFp16Kernels)):
        return None
    return build_cache.key_of(_list_facts(options, spec, target))


def _list_facts(options: ConvertOptions, spec: ModelSpec, target: Target) -> Iterator[bytes | memoryview]:
    (graph,) = spec.graphs.values()
    source, package = graph.source, Path(npuport.__file__).parent
    chosen = {each.name: getattr(options, each.name) for each in dataclasses.fields(options)}
    weights = (source.path.parent / name for name in weight_files(read_graph(source.path)))
    code = sorted(file for file in package.rglob("*.*") if file.suffix != ".pyc" and file.is_file())
    facts = [
        {name: value for name, value in chosen.items() if name not in _UNKEYED},
        (spec.name, spec.revision, spec.task, spec.warnings, spec.headlines, source.synthetic, source.samples.names),
        (target.engine, dict(target.tools), list(map(importlib.metadata.version, _LIBRARIES))),
        list(map(digest, (source.path, *weights, *code))),
    ]
    yield repr(facts).encode(errors="backslashreplace")
    for tensors in itertools.chain([source.constants], source.samples):
        for name, array in tensors.items():
            yield from (ascii((name, array.dtype, array.shape)).encode(), np.ravel(array).data)


def remember(key: str, bundle: Path) -> None:
    if size_of(bundle) <= LARGEST_SHARE * cache_limit():
        build_cache.store(key, lambda entry: shutil.copytree(bundle, entry / "bundle"))


def publish_again(key: str, output: Path, scratch: Path) -> tuple[Manifest, Parity, PlanFile] | None:
    """None if the cache has no whole bundle for this key."""
    if not (entry := build_cache.fetch(key)):
        return None
    contents = Path(tempfile.mkdtemp(dir=scratch), "bundle")
    try:
        bundle = read_bundle(shutil.copytree(entry / "bundle", contents))
        for name in bundle.manifest.files:
            bundle.file(name)
    except (InputError, OSError):
        with contextlib.suppress(OSError):
            shutil.rmtree(entry)
        return None
    log.info("The model, the samples and the options are unchanged, so the earlier result is used again")
    return publish(contents, bundle.manifest, output), read_parity(bundle), read_plan(contents)
