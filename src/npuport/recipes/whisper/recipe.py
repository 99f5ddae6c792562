"""Whisper, from transformers or from a checkpoint in OpenAI's own format."""

from pathlib import Path

from npuport.bundle.manifest import Precision
from npuport.errors import require
from npuport.options import Request
from npuport.parity.record import TaskParity
from npuport.porting.spec import ModelSpec
from npuport.recipes.protocol import Recipe
from npuport.recipes.recordings import asks_for_plain_model, find_recordings, load_recordings
from npuport.recipes.whisper import checkpoint
from npuport.reference.model import PYTORCH
from npuport.runtime.model import Model
from npuport.sources.files import ModelFiles
from npuport.sources.pretrained import read_pretrained
from npuport.targets.protocol import Support
from npuport.tasks.speech.pauses import RATE


def _recognises(request: Request, files: ModelFiles | None) -> bool:
    if published := read_pretrained(files):
        return published.is_whisper and not asks_for_plain_model(request)
    return checkpoint.recognises(request.model)


def _build_spec(
    request: Request, files: ModelFiles | None, target: Support, precision: Precision, scratch: Path
) -> ModelSpec:
    found = find_recordings(request)
    _require_libraries()
    from npuport.recipes.whisper.spec import WhisperRecipe

    return WhisperRecipe(request, read_pretrained(files), found, target, precision, scratch).build_spec()


def _judge_bundle(request: Request, files: ModelFiles | None, model: Model, _: Path) -> tuple[TaskParity, str]:
    recordings = load_recordings(request, find_recordings(request), RATE)
    _require_libraries()
    from npuport.recipes.whisper.judge import judge_whisper
    from npuport.recipes.whisper.original import Original

    return judge_whisper(Original(request, read_pretrained(files)), recordings, model), PYTORCH


def _require_libraries() -> None:
    for module in ("jiwer", "transformers"):
        require(module, "torch")


_OPTIONS = ("tokens", "lengths", "language", "annotations", "decoder")
RECIPE = Recipe("whisper", "a Whisper model", _OPTIONS, _recognises, _build_spec, _judge_bundle)
