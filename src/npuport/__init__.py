"""Convert a neural network for a Rockchip NPU or for ncnn, and prove that it gives the same answers."""

import importlib
import os
from typing import TYPE_CHECKING

from npuport.errors import InputError, MissingError, NpuportError, PortError

__all__ = [
    "InputError",
    "MissingError",
    "NpuportError",
    "PortError",
    "__version__",
    "classify",
    "convert",
    "detect",
    "embed",
    "frames",
    "generate",
    "load",
    "ocr",
    "segment",
    "speak",
    "verify",
]

# ONNX Runtime would otherwise report on the user's models to its makers, and leave files behind.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use: the command line starts at once, and a board never imports the converter.
_HOMES = {
    "convert": "workflows.convert",
    "load": "loading",
    "verify": "workflows.verify",
    "classify": "tasks.classify",
    "detect": "tasks.detect",
    "embed": "tasks.embed",
    "generate": "tasks.generation",
    "ocr": "tasks.ocr",
    "segment": "tasks.segment",
    "speak": "tasks.synthesis",
    "frames": "tasks.footage",
}

if TYPE_CHECKING:
    from npuport.loading import load
    from npuport.tasks.classify import classify
    from npuport.tasks.detect import detect
    from npuport.tasks.embed import embed
    from npuport.tasks.footage import frames
    from npuport.tasks.generation import generate
    from npuport.tasks.ocr import ocr
    from npuport.tasks.segment import segment
    from npuport.tasks.synthesis import speak
    from npuport.workflows.convert import convert
    from npuport.workflows.verify import verify

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name in _HOMES:
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
