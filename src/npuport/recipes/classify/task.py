"""Classification: how scores are read, and the gate on the top class."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from npuport.bundle.task import TaskSpec
from npuport.graph.precision.fp16.probe import REARRANGING
from npuport.options import Request
from npuport.parity.metrics import detections
from npuport.parity.record import Example, Metric, TaskParity
from npuport.recipes.annotations import read_classes, read_folder_classes
from npuport.recipes.images import TaskSamples, find_worst
from npuport.recipes.protocol import Task, TaskSetup
from npuport.runtime.model import Model
from npuport.sources.models.onnx_file import read_graph
from npuport.sources.samples import find
from npuport.tasks import drawing
from npuport.tasks.classify import ENDS_IN_SIGMOID, scores_of
from npuport.tasks.vision import label_of

_TIE = 0.005  # classes this close in probability are both the original's answer


def classifier(task: TaskSpec, model: Path) -> TaskSpec:
    """Scores from a Sigmoid do not sum to 1, so only the graph can tell them from logits."""
    graph = read_graph(model).graph
    makers = {name: node for node in graph.node for name in node.output}
    node = makers.get(graph.output[0].name)
    while node and node.op_type in REARRANGING | {"Cast"}:
        node = makers.get(node.input[0])
    if node and node.op_type in ("Sigmoid", "HardSigmoid"):
        return task.model_copy(update={"multi_label": True, "settings": {ENDS_IN_SIGMOID: True}})
    return task


def judge_classifier(given: TaskSamples, port: Model, truth: Mapping[str, int] | None = None) -> TaskParity:
    output, agreed, errors, right = given.source.outputs[0], 0, [], np.zeros(2)
    captions = []
    for name, _, answers in given.answers(port):
        scores = [scores_of(each[output].astype(np.float64).ravel(), given.task) for each in answers]
        captions.append([f"{label_of(given.task, int(each.argmax()))} {each.max():.1%}" for each in scores])
        scores = [np.append(1 - each, each) if each.size == 1 else each for each in scores]  # no or yes
        best = [int(each.argmax()) for each in scores]
        agrees = bool(scores[0].max() - scores[0][best[1]] <= _TIE * scores[0].max())
        agreed += agrees
        errors.append(float(np.abs(scores[0] - scores[1]).max()) + (not agrees))
        right += np.equal(best, truth.get(name, -1) if truth else -1)
    metrics = [
        detections.share_metric("top-1 agreement", agreed, len(errors), 0.99 if given.are_floats(port) else 0.85)
    ]
    if truth:
        before, after = (right / len(truth)).tolist()
        metrics.append(Metric(name=f"top-1 accuracy on {len(truth)} pictures", value=after, original=before))

    def make_example(index: int) -> Example:
        caption = "{} in the original, {} in the converted model".format(*captions[index])
        return given.make_example(
            index, caption, lambda image, side: drawing.with_caption(image, captions[index][side])
        )

    return given.verdict(metrics, [make_example(index) for index in find_worst(errors)])


def _set_up(request: Request, given: TaskSamples, scratch: Path) -> TaskSetup:
    path, names = request.annotations, given.names
    truth = read_classes(Path(path), names, given.task.labels) if path else None
    if not path and request.samples is not None and find(request.samples).classes:
        truth = read_folder_classes(names, given.task.labels)
    return TaskSetup(classifier(given.task, given.source.path), judge=partial(judge_classifier, truth=truth))


TASK = Task("classify", _set_up, judge_classifier)
