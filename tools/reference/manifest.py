"""The page of manifest.json's fields."""

import inspect
import typing
from collections.abc import Iterator

from pydantic import BaseModel

from npuport.bundle.manifest import Manifest
from npuport.tasks.decoding import Decoding
from npuport.tasks.embed.settings import EmbedSettings
from npuport.tasks.generation.settings import GenerateSettings
from npuport.tasks.ocr.settings import OcrSettings
from npuport.tasks.speech.ctc_settings import CtcSettings
from npuport.tasks.speech.whisper_settings import WhisperSettings
from tools.reference.markdown import describe_fields, escape

_ROOTS = (Manifest, Decoding, OcrSettings, EmbedSettings, GenerateSettings, WhisperSettings, CtcSettings)


def list_blocks() -> Iterator[str]:
    yield "# manifest.json"
    yield (
        "A [bundle](bundle.md) has named graphs. A graph has a bucket for each set of input shapes, and a bucket is a "
        "list of stages. Types are in Python's notation, so a tuple is a JSON array and None is null. Tensors are "
        "float32 and row-major unless a type is given."
    )
    found: dict[type[BaseModel], None] = {}
    for root in _ROOTS:
        _collect(root, found)
    for kind in found:
        yield from (f"## {kind.__name__}", escape(inspect.cleandoc(kind.__doc__ or "")))
        yield from (
            f"It has the fields of [{base.__name__}](#{base.__name__.lower()}) too." for base in _list_bases(kind)
        )
        yield "\n".join(describe_fields(kind))


def _list_bases(kind: type[BaseModel]) -> list[type[BaseModel]]:
    return [base for base in kind.__bases__ if issubclass(base, BaseModel) and base.model_fields]


def _collect(hint: object, found: dict[type[BaseModel], None]) -> None:
    inner = list(typing.get_args(hint))
    if not inner and isinstance(hint, type) and issubclass(hint, BaseModel) and hint not in found:
        found[hint] = None
        hint.model_rebuild()
        inner = [*_list_bases(hint), *(field.annotation for field in hint.model_fields.values())]
    for each in inner:
        _collect(each, found)
