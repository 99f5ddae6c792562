"""From a request to what a conversion builds. A folder here has a `recipe.py` or a `task.py`.

`RECIPES.register` and `TASKS.register` add more.
"""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from npuport import sources, targets
from npuport.bundle.manifest import Precision
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError, MissingError
from npuport.options import Request
from npuport.porting.spec import MAIN, GraphSpec, ModelSpec, not_judged
from npuport.recipes.images import TaskSamples
from npuport.recipes.protocol import Recipe, Task, refuse_options
from npuport.reference.cases import split_held_out
from npuport.registry import Registry
from npuport.sources.files import ModelFiles, locate
from npuport.sources.preprocessing import NO_TASK, PER_OBJECT
from npuport.targets.protocol import Support

RECIPES: Registry[Recipe] = Registry(__name__, "recipe")
TASKS: Registry[Task] = Registry(__name__, "task")
_FOR_ANY_MODEL = ("mean", "std", "bgr", "input", "labels", "imgsz", "shapes", "constants")
_FOR_A_TASK = (*_FOR_ANY_MODEL, "head", "annotations")

log = logging.getLogger(__name__)


def find_recipe(task: str | None) -> Recipe | None:
    return next((recipe for recipe in RECIPES if recipe.task == task), None)


def find_task(name: str | None) -> Task | None:
    return next((task for task in TASKS if task.name == name), None)


def build_spec(request: Request, target: str, precision: Precision, scratch: Path) -> ModelSpec:
    files = locate(request.model)
    spec = _build_any_spec(request, files, targets.support_of(target), precision, scratch)
    return replace(spec, revision=files.commit if files else None)


def _build_any_spec(
    request: Request, files: ModelFiles | None, support: Support, precision: Precision, scratch: Path
) -> ModelSpec:
    asked = find_recipe(request.task)
    if asked or request.task is None:
        recognised = next((recipe for recipe in RECIPES if recipe.recognises(request, files)), None)
        if asked and asked is not recognised and (recognised or not asked.takes_others):
            found = recognised.family if recognised else f"not {asked.family}"
            raise InputError(f"--task {request.task} does not fit: this is {found}.")
        if recipe := asked or recognised:
            refuse_options(request, recipe.options, recipe.family)
            return recipe.build_spec(request, files, support, precision, scratch)
    elif request.task not in (NO_TASK, *PER_OBJECT) and not find_task(request.task):
        names = ", ".join(sorted({*PER_OBJECT, *(task.name for task in TASKS), *(recipe.task for recipe in RECIPES)}))
        raise InputError(f'There is no task "{request.task}". The tasks are: {names}.')
    refuse_options(request, _FOR_A_TASK, "this model", "Is --task missing?")
    advice = [each for recipe in RECIPES if recipe.advise and (each := recipe.advise(files))]
    for line in advice:
        log.warning("%s", line)
    return replace(_build_plain_spec(request, support, scratch), headlines=advice)


def _build_plain_spec(request: Request, support: Support, scratch: Path) -> ModelSpec:
    """One graph. A task that only the model's own config names is dropped if it cannot be set up."""
    source = sources.load(request, scratch)
    pixels = [source.task.picture.input] if request.input and source.task and source.task.picture else []
    graph = GraphSpec(source, source.shapes, None, keep_original=True, pixels=pixels)
    plain = ModelSpec(source.name, {MAIN: graph}, source.task)
    if not (source.task and source.task.picture and (task := find_task(source.task.kind))):
        refuse_options(request, _FOR_ANY_MODEL, "this model", "Is --task missing?")
        return plain
    given = TaskSamples(source, source.task, source.task.picture, not support.has_float32)
    try:
        if task.guess_options and (guessed := task.guess_options(request, given, scratch)):
            return _build_plain_spec(guessed, support, scratch)
        setup = task.set_up(request, given, scratch)
    except (InputError, MissingError) as error:
        if request.task or request.head or request.labels or request.annotations:
            raise
        reason = f"The bundle cannot {task.name}. {' '.join(str(error).split())}"
        return replace(plain, task=TaskSpec(picture=given.picture), judge=not_judged(reason), warnings=[reason])
    given, used = replace(given, task=setup.task), split_held_out(range(len(source.samples)))[0]
    return replace(
        plain,
        graphs={MAIN: replace(graph, decodes_on_cpu=setup.decodes_on_cpu, object_errors=setup.object_errors)},
        task=setup.task,
        judge=partial(setup.judge or task.judge, given),
        judge_used=partial(task.judge, replace(given, source=replace(source, samples=source.samples.select(used)))),
        warnings=setup.warnings,
        task_outputs=setup.outputs,
    )
