"""PP-OCR networks in ONNX, when --task ocr or --recognizer asks for them."""

import contextlib
from pathlib import Path

from npuport.bundle.manifest import Precision
from npuport.bundle.paths import reference_name
from npuport.errors import InputError, require
from npuport.options import Request
from npuport.parity.record import TaskParity
from npuport.porting.spec import ModelSpec
from npuport.recipes.ocr.judge import judge_bundle, list_pages
from npuport.recipes.ocr.original import REFERENCE, Original, OriginalNetwork
from npuport.recipes.ocr.spec import OcrRecipe
from npuport.recipes.protocol import Recipe
from npuport.runtime.model import Model
from npuport.sources.files import ModelFiles
from npuport.sources.loading import open_model
from npuport.sources.preprocessing import check_options
from npuport.targets.protocol import Support
from npuport.tasks.interface import read_task
from npuport.tasks.ocr.settings import CLASSIFIER, DETECTOR, RECOGNIZER, OcrSettings

_FORM = "Write: npuport convert DETECTOR.onnx --task ocr --recognizer RECOGNIZER.onnx [--classifier CLASSIFIER.onnx]"


def _open_network(model: object, role: str, scratch: Path) -> OriginalNetwork:
    name, path, _ = open_model(model, False, scratch)
    if not isinstance(path, Path):
        raise InputError(f"{name} is a PyTorch model, and --task ocr takes ONNX files. Export it to ONNX first.")
    if (network := OriginalNetwork(path)).role != role:
        found = f"a {network.role}" if network.role else "no network of PP-OCR"
        raise InputError(
            f"By the shape of its output, {name} is {found}, and it is in the place of the {role}.\n  {_FORM}"
        )
    return network


def _build_spec(
    request: Request, _: ModelFiles | None, support: Support, precision: Precision, scratch: Path
) -> ModelSpec:
    check_options(request)
    require("cv2", "vision")
    scaling = {name: tuple(values) for name in ("mean", "std") if (values := getattr(request, name)) is not None}
    if not request.recognizer and (scaling or request.imgsz):
        raise InputError(f"--mean, --std and --imgsz are for the detector, and there is only one network.\n  {_FORM}")
    models = {DETECTOR: request.recognizer and request.model, CLASSIFIER: request.classifier}
    models[RECOGNIZER] = request.recognizer or request.model
    networks = {role: _open_network(model, role, scratch) for role, model in models.items() if model}
    with contextlib.closing(Original(networks, scaling)) as original:
        return OcrRecipe(request, original, support, precision, scratch).build_spec()


def _judge_bundle(request: Request, _: ModelFiles | None, model: Model, scratch: Path) -> tuple[TaskParity, str]:
    detector = read_task(model, "ocr", OcrSettings).detector
    networks = {role: _open_network(model.file(reference_name(role)), role, scratch) for role in model.manifest.graphs}
    original = Original(networks, detector.model_dump(include={"mean", "std"}) if detector else {})
    return judge_bundle(original, list_pages(request, whole=bool(detector)), model), REFERENCE


RECIPE = Recipe(
    task="ocr",
    family="an OCR model",
    options=("recognizer", "classifier", "tokens", "lengths", "imgsz", "mean", "std"),
    recognises=lambda request, _: bool(request.recognizer),
    build_spec=_build_spec,
    judge_bundle=_judge_bundle,
    takes_others=True,
    stored_original=reference_name(RECOGNIZER),
)
