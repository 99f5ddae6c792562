"""The page of public functions, classes and errors."""

import inspect
from collections.abc import Callable, Iterator

import npuport
from npuport.runtime.model import Model
from npuport.runtime.stream import Stream
from npuport.tasks import speech
from npuport.tasks.classify import Prediction
from npuport.tasks.detect import Detection, detect_all
from npuport.tasks.footage import Frame
from npuport.tasks.generation import Generation
from npuport.tasks.ocr import TextLine
from npuport.tasks.segment import Segment, Segmentation
from npuport.tasks.synthesis import Speech
from npuport.workflows.convert import Conversion
from tools.reference.markdown import describe_fields, escape, join_lines, read_entries, read_sections

_RESULTS = (Conversion, Detection, Prediction, Segmentation, Segment, Frame, TextLine, Generation, Speech)
_SPEECH = (speech.Transcript, speech.Segment, speech.Word, speech.FrontEnd)
# Its other methods serve the runtime.
_METHODS = {speech.FrontEnd: ("parse", "features"), speech.Transcript: ()}


def list_functions() -> dict[str, Callable[..., object]]:
    found = {
        f"{module.__name__}.{name}": getattr(module, name) for module in (npuport, speech) for name in module.__all__
    }
    found["npuport.tasks.detect.detect_all"] = detect_all
    return {name: each for name, each in found.items() if inspect.isfunction(each)}


def list_methods(kind: type) -> dict[str, Callable[..., object]]:
    names = _METHODS.get(kind, [name for name in vars(kind) if not name.startswith("_")])
    return {f"{kind.__name__}.{name}": getattr(kind, name) for name in names if inspect.isroutine(getattr(kind, name))}


def list_classes() -> tuple[type, ...]:
    return Model, Stream, *_RESULTS, *_SPEECH


def list_arguments(function: Callable[..., object]) -> list[inspect.Parameter]:
    return [each for each in inspect.signature(function).parameters.values() if each.name != "self"]


def list_blocks() -> Iterator[str]:
    yield from ("# Python API", "## Functions")
    for name, function in list_functions().items():
        yield from _describe_function(name, function, "###")
    yield "## Classes"
    for kind in list_classes():
        yield f"### {kind.__name__}{' (speech)' * (kind is speech.Segment)}"
        yield escape(inspect.getdoc(kind) or "")
        properties = [
            f"- **{name}**: {each.__doc__}" for name, each in vars(kind).items() if isinstance(each, property)
        ]
        yield "\n".join(properties if kind is Model else describe_fields(kind))
        for name, method in list_methods(kind).items():
            yield from _describe_function(name, method, "####")
    yield "## Errors"
    errors = npuport.NpuportError, npuport.PortError, npuport.InputError, npuport.MissingError
    yield "\n".join(f"- `npuport.{each.__name__}`: {each.__doc__}" for each in errors)


def _describe_function(name: str, function: Callable[..., object], level: str) -> Iterator[str]:
    sections = read_sections(inspect.getdoc(function) or "")
    signature = str(inspect.Signature([each.replace(annotation=each.empty) for each in list_arguments(function)]))
    yield from (f"{level} {name}", f"`{name.rpartition('.')[2]}{signature}`", escape(sections[""]))
    yield "\n".join(f"- **{key}**: {escape(text)}" for key, text in read_entries(sections.get("Args", "")).items())
    if "Returns" in sections:
        yield f"Returns: {escape(join_lines(sections['Returns']))}"
    if "Raises" in sections:
        yield "Raises:"
        yield "\n".join(f"- `{key}`: {escape(text)}" for key, text in read_entries(sections["Raises"]).items())
