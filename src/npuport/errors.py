"""The three ways in which npuport says no. Each maps to one exit status."""

import importlib
from types import ModuleType
from typing import Any


class NpuportError(Exception):
    """Base of every error that npuport raises on purpose. The message is written for the user."""

    exit_status = 1


class PortError(NpuportError):
    """The model could not be converted, failed its gate, or failed while it ran."""


class InputError(NpuportError):
    """An argument or a file is wrong."""

    exit_status = 2


class MissingError(NpuportError):
    """This machine lacks something."""

    exit_status = 3


def require(module: str, extra: str) -> ModuleType:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingError(
            f"This needs {module}, which does not import ({error}).\n  Install it with: pip install 'npuport[{extra}]'"
        ) from error


def describe_invalid(error: Any) -> str:
    """The place and the cause of the first problem in pydantic's ValidationError."""
    first = error.errors()[0]
    place = ".".join(str(part) for part in first["loc"] if part != "[key]")
    return ": ".join(filter(None, (place, first["msg"].removeprefix("Value error, "))))
