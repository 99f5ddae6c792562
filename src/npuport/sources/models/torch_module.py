"""A PyTorch model, and the inputs that it will be exported with."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from npuport.arrays import Array
from npuport.errors import InputError, require
from npuport.options import Request
from npuport.sources.conforming import as_array, parse_constant
from npuport.sources.models.hub_config import Defaults
from npuport.sources.ports import Port, check_names, quoted
from npuport.sources.sample_files import Found

IMPORT_PATH = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")
_INDICES = re.compile(r"(^|_)(ids|tokens|indices|attention_mask)$")


@dataclass(frozen=True)
class TorchModel:
    module: Any
    call: Callable[[Any, Mapping[str, Any]], Any]  # runs the module on named inputs
    arguments: tuple[str, ...]  # the names that it takes, in order
    required: tuple[str, ...]
    any_name: bool = False  # forward takes *args or **kwargs alone, so the samples name the inputs
    scalars: frozenset[str] = frozenset()  # arguments that are Python numbers, not tensors
    stated: tuple[Port, ...] | None = None  # the inputs, where the model itself records them


def from_object(model: Any) -> TorchModel | None:
    """From a module or an ExportedProgram; None for anything else."""
    torch = require("torch", "torch")
    if isinstance(model, torch.export.ExportedProgram):
        return _from_program(model)
    if isinstance(model, torch.jit.ScriptModule):
        return _from_script(model)
    if not isinstance(model, torch.nn.Module):
        return None
    every = inspect.signature(model.forward).parameters.values()
    named = [each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    by_position = not named and any(each.kind == each.VAR_POSITIONAL for each in every)
    leading = [each.name for each in named if each.kind == each.POSITIONAL_ONLY]

    def call(module: Any, inputs: Mapping[str, Any]) -> Any:
        first = [name for name in inputs if by_position or name in leading]
        return module(*(inputs[name] for name in first), **{k: v for k, v in inputs.items() if k not in first})

    scalars = frozenset(
        each.name
        for each in named
        if isinstance(each.default, int | float) or each.annotation in (int, float, bool, "int", "float", "bool")
    )
    required = tuple(each.name for each in named if each.default is each.empty)
    return TorchModel(model, call, tuple(each.name for each in named), required, not named, scalars)


def from_import_path(text: str) -> TorchModel:
    """From "package.module:callable". The working folder is searched first, as by `python -m`."""
    torch = require("torch", "torch")
    module, _, attribute = text.partition(":")
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    try:
        value = attrgetter(attribute)(importlib.import_module(module.removesuffix(".py")))
        if callable(value) and not isinstance(value, torch.nn.Module):
            value = value()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{text} gave no model: {type(error).__name__}: {error}\n"
            "  Expected package.module:callable, where the callable takes no arguments and returns a torch.nn.Module."
        ) from error
    finally:
        sys.path.remove(folder)
    if not (model := from_object(value)):
        raise InputError(f"{text} gave {type(value).__name__}; expected a torch.nn.Module.")
    return model


def read_first_sample(model: TorchModel, request: Request, found: Found) -> Mapping[str, Array]:
    """Its .npy files, if it has such, are for the first arguments that --set leaves."""
    name, item = next(iter(found.items.items()))
    free = [each for each in model.arguments or ["input"] if each not in request.constants]
    return found.arrays(name, free[: len(item) if isinstance(item, tuple) else 0])


def ports(model: TorchModel, request: Request, found: Found | None, defaults: Defaults) -> tuple[Port, ...]:
    """The arguments that the samples, --shape and --set name. Their sizes are left to the samples."""
    if model.stated is not None:
        return model.stated
    first = read_first_sample(model, request, found) if found and found.kind == "arrays" else {}
    named = [*first, *request.shapes, *request.constants]
    if not model.any_name:
        check_names("--shape", request.shapes, model.arguments)
        check_names("--set", request.constants, model.arguments)
    names = (
        list(dict.fromkeys(named)) if model.any_name else [n for n in model.arguments if n in (*named, *model.required)]
    )
    if not set(names) - set(request.constants) and not first:
        names = list(dict.fromkeys([model.arguments[0] if model.arguments else "input", *names]))
    if not names:
        raise InputError(f"The samples hold {quoted(list(first))}, but the model takes {quoted(model.arguments)}.")
    floats = [each.dtype for each in model.module.parameters() if each.is_floating_point()]
    real = str(floats[0]).removeprefix("torch.") if floats else "float32"
    if real not in ("float16", "float32", "float64"):
        raise InputError(f"The model's weights are {real}, which NumPy lacks. Convert them first, with model.float().")

    def port(name: str) -> Port:
        rank = len(request.shapes[name]) if name in request.shapes else None
        if name in first or name in request.constants:
            given = as_array(first[name], name) if name in first else parse_constant(name, request.constants[name])
            # Many PyTorch operators take no other index type than int64.
            dtype = {"f": real, "i": "int64"}.get(given.dtype.kind, given.dtype.name)
            if given.dtype == np.int16 or given.dtype == np.int8:
                dtype = given.dtype.name
        else:
            dtype = "int64" if _INDICES.search(name) else real
            if rank is None and (defaults.picture or (found and found.kind == "images")):
                rank = 4
        return Port(name, dtype, None if rank is None else (None,) * rank)

    return tuple(map(port, names))


def _from_script(module: Any) -> TorchModel:
    if not hasattr(module, "forward"):
        raise InputError("The TorchScript module has no forward method.")
    arguments = module.forward.schema.arguments[1:]
    return TorchModel(
        module,
        lambda module, inputs: module(**inputs),
        tuple(each.name for each in arguments),
        tuple(each.name for each in arguments if not each.has_default_value()),
        scalars=frozenset(each.name for each in arguments if str(each.type) in ("int", "float", "bool")),
    )


def _from_program(program: Any) -> TorchModel:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    leaves = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    stated = []
    for leaf in leaves:
        if hasattr(leaf, "value"):  # a Python value, fixed when the program was exported
            continue
        value = values[leaf.name]
        dtype = str(getattr(value, "dtype", type(value).__name__)).removeprefix("torch.")
        if not re.fullmatch(r"bool|(float|u?int)\d+", dtype):
            raise InputError(
                f'The program\'s input "{leaf.name}" is {dtype}; expected a float, integer or bool tensor.'
            )
        stated.append(Port(leaf.name, dtype, tuple(size if isinstance(size, int) else None for size in value.shape)))

    def call(module: Any, inputs: Mapping[str, Any]) -> Any:
        flat = [leaf.value if hasattr(leaf, "value") else inputs[leaf.name] for leaf in leaves]
        args, kwargs = program.call_spec.in_spec.unflatten(flat)
        return module(*args, **kwargs)

    names = tuple(port.name for port in stated)
    return TorchModel(program.module(), call, names, names, stated=tuple(stated))
