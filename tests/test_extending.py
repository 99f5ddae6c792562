"""A target, a recipe and a task that are declared here, outside the package, and convert like the built-in ones."""

import contextlib
import inspect
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import npuport
from npuport import recipes, targets
from npuport.bundle.task import TaskSpec
from npuport.cli.convert import command
from npuport.errors import InputError, PortError
from npuport.parity.record import Metric, TaskParity
from npuport.porting.spec import GraphSpec, ModelSpec
from npuport.recipes.parts import source_of, stored
from npuport.recipes.protocol import Recipe, Task, TaskSetup
from npuport.runtime.cpu import CpuEngine
from npuport.targets.backend import Backend, Engines
from tests.porting.seeded_faults import SeededTarget, miscompile

GAIN = "(float[1,4] x) => (float[1,4] y) { p = MatMul(x, w) y = Sigmoid(p) }"


class ToyChip(SeededTarget):
    name, engine = "toy", "the toy's engine"


class ToyBackend(Backend):
    names, device = ("toy",), "npu"

    def support(self, name):
        return ToyChip(miscompile("Sigmoid", "Tanh"))

    def open(self, name, toolkit, python):
        return contextlib.nullcontext(self.support(name))

    def open_engines(self, bundle, options):
        return Engines(lambda _, stage: CpuEngine(bundle.file(stage.file)))


@pytest.fixture
def toy_target():
    with targets.BACKENDS.register(ToyBackend()):
        yield


def test_a_toy_target_is_repaired_loaded_and_verified(toy_target, write_model, make_samples, tmp_path):
    model, samples = write_model(GAIN, w=(4, 4)), make_samples(x=(1, 4))
    done = npuport.convert(model, target="toy", samples=samples, output=tmp_path / "out")
    assert (done.manifest.target, done.parity.verdict, done.parity.evidence.engine) == ("toy", "pass", ToyChip.engine)
    assert done.plan.graphs["main"].buckets[0].plan.repairs
    assert npuport.verify(done.path, samples).passed


def test_a_target_is_gone_after_its_block(tmp_path):
    with targets.BACKENDS.register(ToyBackend()):
        assert "toy" in targets.list_targets()
    with pytest.raises(InputError, match="Unknown target"):
        npuport.convert("model.onnx", target="toy", output=tmp_path / "out")


def test_a_toy_recipe_builds_its_graphs(toy_target, write_model, make_samples, tmp_path):
    model, feeds = write_model(GAIN, w=(4, 4)), make_samples(x=(1, 4))
    (tmp_path / "chain.toy").write_text(json.dumps(["first", "second"]))

    def build_spec(request, files, support, precision, scratch):
        samples = stored({str(number): feed for number, feed in enumerate(feeds)}, scratch)
        names = json.loads(files.fetch(files.chosen).read_text())
        graphs = {name: GraphSpec(source_of(name, model, samples, synthetic=False)) for name in names}
        return ModelSpec("chain", graphs, TaskSpec(kind="chain"))

    recipe = Recipe("chain", "a toy chain", (), lambda _, files: files.chosen == "chain.toy", build_spec)
    with recipes.RECIPES.register(recipe):
        done = npuport.convert(tmp_path / "chain.toy", target="toy", output=tmp_path / "out")
        with pytest.raises(InputError, match="--labels has no use with a toy chain"):
            npuport.convert(tmp_path / "chain.toy", target="toy", labels="names.txt", output=tmp_path / "other")
    with npuport.load(done.path) as loaded:
        first, second = (loaded.run(feeds[0], graph=name)["y"] for name in ("first", "second"))
    assert np.array_equal(first, second)
    assert first.min() > 0  # The toy's Tanh is not left in the place of the Sigmoid.


@pytest.mark.parametrize("limit", [0.01, -1.0])
def test_a_toy_task_gates_the_bundle(toy_target, write_model, tmp_path, limit):
    def judge(given, port):
        gaps = [float(np.abs(a["y"] - b["y"]).max()) for _, _, (a, b) in given.answers(port)]
        passed = max(gaps) <= limit
        metric = Metric(name="brightness error", value=max(gaps), limit=limit, passed=passed)
        return TaskParity(samples=len(gaps), metrics=(metric,))

    def set_up(request, given, scratch):
        return TaskSetup(given.task.model_copy(update={"settings": {"unit": "lux"}}))

    model = write_model("(float[1,3,8,8] x) => (float[1,2,8,8] y) { y = Conv(x, w) }", w=(2, 3, 1, 1))
    (photos := tmp_path / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)):
        Image.fromarray(pixels).save(photos / f"{number}.png")
    options = {"target": "toy", "task": "meter", "samples": photos, "output": tmp_path / "out"}
    with recipes.TASKS.register(Task("meter", set_up, judge)):
        if limit < 0:
            with pytest.raises(PortError, match="brightness error"):
                npuport.convert(model, **options)
            return
        done = npuport.convert(model, **options)
        assert npuport.verify(done.path, photos).task.metrics[0].name == "brightness error"
    with pytest.raises(InputError, match='no task "meter"'):
        npuport.convert(model, **options)
    assert (done.manifest.task.kind, done.manifest.task.settings) == ("meter", {"unit": "lux"})


def test_the_command_has_each_option_of_the_function():
    renamed = {"shape": "shapes", "constant": "constants", "as_json": "translations"}
    flags = {renamed.get(name, name) for name in inspect.signature(command).parameters} - {"verbose"}
    assert flags == set(inspect.signature(npuport.convert).parameters)


def test_no_folder_has_over_16_modules_apart_from_lists():
    root = Path(npuport.__file__).parent
    folders = [file.parent for file in root.rglob("__init__.py")]
    large = {each.relative_to(root).as_posix() for each in folders if len(list(each.glob("[!_]*.py"))) > 16}
    assert large <= {"cli", "graph/rewrites", "targets/ncnn/operators"}
