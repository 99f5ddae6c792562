"""Runs a recipe's graphs as they are in ONNX Runtime, with no compiler, to test what goes on around them."""

import shutil

import onnx_ir as ir

from npuport.bundle.manifest import Bucket, Graph, Manifest, Stage
from npuport.bundle.publish import publish
from npuport.targets.cpu import wire


def publish_on_cpu(model_spec, folder, dynamic=False):
    contents = folder.with_name(f"{folder.name}-contents")
    contents.mkdir()
    graphs = {}
    for name, graph in model_spec.graphs.items():
        model = ir.load(shutil.copyfile(graph.source.path, contents / f"{name}.onnx"))
        for value in (*model.graph.inputs, *model.graph.outputs):  # Paddle writes a dynamic axis as -1.
            value.shape = value.shape and ir.Shape([None if size == -1 else size for size in value.shape])
        ends = {"inputs": list(map(wire, model.graph.inputs)), "outputs": list(map(wire, model.graph.outputs))}
        stage = Stage(name=name, device="cpu", file=f"{name}.onnx", **ends)
        sizes = {str(shapes): shapes for shapes in graph.source.samples.shapes}.values()
        buckets = [Bucket(shapes=shapes, stages=[stage]) for shapes in ([{}] if graph.cpu_file or dynamic else sizes)]
        graphs[name] = Graph(buckets=buckets, state=graph.state or {}, **ends)
    for name, path in model_spec.assets.items():
        (contents / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, contents / name)
    fields = {"model": model_spec.name, "target": "rk3588", "precision": "fp16", "stages": (), "tools": {}}
    publish(contents, Manifest(graphs=graphs, task=model_spec.task, **fields), folder)
    return folder
