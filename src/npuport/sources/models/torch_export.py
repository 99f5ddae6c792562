"""Exports a PyTorch model to ONNX, and keeps the original runnable under the same names."""

import dataclasses
import logging
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass
from onnxscript import opset18

from npuport.arrays import Array, Tensors
from npuport.errors import InputError, NpuportError, PortError
from npuport.options import Request, Shapes
from npuport.sources.models import onnx_file
from npuport.sources.models.size_guards import SizeGuards, read_guards
from npuport.sources.models.torch_module import TorchModel
from npuport.sources.models.torch_operators import AsNodes
from npuport.sources.samples import Samples

OPSET = 18


class _Flat(torch.nn.Module):
    """The model as a function from tensors to tensors, which is all that ONNX can say."""

    def __init__(self, model: TorchModel, names: Sequence[str], scalars: Mapping[str, Any]) -> None:
        super().__init__()
        self.model, self._call, self.names, self._scalars = model.module, model.call, list(names), scalars
        self.training = False
        self.exporting: AbstractContextManager[Any] = nullcontext()

    def named(self, *tensors: Any) -> list[tuple[str, Any]]:
        inputs = {**dict(zip(self.names, tensors, strict=True)), **self._scalars}
        return list(_leaves(self._call(self.model, inputs), ""))

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        with self.exporting:
            return tuple(tensor for _, tensor in self.named(*tensors))

    def tensors(self, inputs: Mapping[str, Array]) -> tuple[Any, ...]:
        device = next((weight.device for weight in self.parameters()), "cpu")
        # Copies, since a model may write into its inputs.
        return tuple(torch.from_numpy(np.array(inputs[name], order="C")).to(device) for name in self.names)


class Eager:
    """Runs the original in eval mode."""

    def __init__(self, flat: _Flat) -> None:
        self._flat = flat

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        try:
            with _evaluating(self._flat.model):
                leaves = self._flat.named(*self._flat.tensors(inputs))
            arrays = [tensor.detach().cpu().numpy().copy() for _, tensor in leaves]
        except NpuportError:
            raise
        except Exception as error:
            given = ", ".join(f'"{name}" {array.dtype} {array.shape}' for name, array in inputs.items())
            raise InputError(f"The PyTorch model fails on {given}: {_cause(error)}") from error
        if not arrays:
            raise InputError("The PyTorch model returns no tensor.")
        taken = list(self._flat.names)
        for name, _ in leaves:
            while name in taken:  # ONNX has one namespace for inputs and outputs
                name += "_out"
            taken.append(name)
        return dict(zip(taken[len(self._flat.names) :], arrays, strict=True))

    def close(self) -> None:
        """There is nothing to release: the module may be the caller's."""


def export(
    model: TorchModel,
    samples: Samples,
    constants: Tensors,
    request: Request,
    scratch: Path,
    finish: Callable[[ir.Model], ir.Model] | None = None,
) -> tuple[Path, Eager, SizeGuards | None]:
    """`finish` changes the graph before it is saved. With one, only what is left counts towards the size limit."""
    weights = {id(tensor): tensor for tensor in (*model.module.parameters(), *model.module.buffers())}
    if not finish:
        onnx_file.check_model_size("The model", sum(each.numel() * each.element_size() for each in weights.values()))
    largest = max(range(len(samples)), key=lambda index: sum(map(np.prod, samples.shapes[index].values())))
    example, varying = samples[largest], _varying_axes(samples, request.shapes)
    scalars = {name: value.item() for name, value in constants.items() if name in model.scalars and value.size == 1}
    flat = _Flat(model, list(example), scalars)
    eager = Eager(flat)
    first, again = eager.run(example), eager.run(example)
    outputs = list(first)
    for name in outputs:
        # Not exact, because sums on a GPU may run in any order.
        if first[name].shape != again[name].shape or not np.allclose(first[name], again[name], 1e-2, 1e-3, True):
            raise PortError(
                f'"{name}" differs between two runs on one sample, so no deployment can match it.\n'
                "  Make noise and state inputs of the model, and call eval() before saving a .pt2 file or a trace."
            )
    for name, axes in varying.items():
        for axis in axes:
            if example[name].shape[axis] == 1:  # the exporter takes a size of 1 as fixed
                example[name] = example[name].repeat(2, axis)
    scratch.mkdir(parents=True, exist_ok=True)
    path = Path(tempfile.mkdtemp(prefix="export-", dir=scratch)) / "model.onnx"
    scripted = isinstance(model.module, torch.jit.ScriptModule)
    if scripted and request.translations:
        raise InputError("`translations` cannot be used with TorchScript. Give the module itself, or a .pt2 file.")
    options = {"input_names": flat.names, "output_names": outputs, "opset_version": OPSET}
    guards = None  # TorchScript keeps its branches in the graph.
    try:
        with _evaluating(model.module), _quiet():
            if scripted:
                traced = torch.jit.trace(flat, flat.tensors(example), check_trace=False)
                open_axes = {name: {axis: f"{name}_{axis}" for axis in axes} for name, axes in varying.items()}
                torch.onnx.export(traced, flat.tensors(example), path, dynamo=False, dynamic_axes=open_axes, **options)
            else:
                dynamic = tuple(dict.fromkeys(varying[name], torch.export.Dim.AUTO) for name in flat.names)
                if request.operators:
                    flat.exporting = AsNodes(request.operators)
                program = torch.export.export(flat, flat.tensors(example), dynamic_shapes=(dynamic,), strict=False)
                guards = read_guards(program, flat.names)
                table = {torch.ops.aten._is_all_true.default: _is_all_true, **(request.translations or {})}
                exported = torch.onnx.export(program, (), custom_translation_table=table, verbose=False, **options)
                NameFixPass()(exported.model)  # An output's name may also be that of a step inside.
                _save(finish(exported.model) if finish else exported.model, path)
    except NpuportError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write the exported model to {path}: {error.strerror}.") from error
    except Exception as error:
        raise _refusal(error, scripted) from error
    _check_interface(path, varying, outputs)
    return path, eager, guards


def _save(model: ir.Model, path: Path) -> None:
    held = (value.const_value for value in model.graph.initializers.values())
    onnx_file.check_model_size("The model", sum(tensor.nbytes for tensor in held if tensor is not None))
    ClearMetadataAndDocStringPass()(model)  # The exporter's notes hold paths of this machine.
    ir.save(model, path)


def _is_all_true(flags: Any) -> Any:
    """What `torch._check_tensor_all` leaves in a graph, as in transformers' deformable attention. PyTorch lacks it."""
    return opset18.Cast(opset18.ReduceMin(opset18.Cast(flags, to=6), keepdims=0), to=9)  # by way of int32, to bool


def _varying_axes(samples: Samples, shapes: Shapes) -> dict[str, list[int]]:
    return {
        name: [
            axis
            for axis in range(len(shape))
            if len({each[name][axis] for each in samples.shapes}) > 1
            or (name in shapes and len(np.unique(shapes[name][axis])) > 1)
        ]
        for name, shape in samples.shapes[0].items()
    }


def _check_interface(path: Path, varying: Mapping[str, list[int]], outputs: list[str]) -> None:
    model = onnx_file.read_graph(path)
    inputs, exported = onnx_file.inputs_of(model), [value.name for value in model.graph.output]
    if [port.name for port in inputs] != list(varying) or exported != outputs:
        raise PortError(
            f"The model maps {list(varying)} to {outputs}, but PyTorch exported {[port.name for port in inputs]} to "
            f"{exported}.\n  Leave out of the samples any input that the model does not use."
        )
    for port in inputs:
        for axis in varying[port.name]:
            if port.shape and port.shape[axis] is not None:
                raise PortError(
                    f'Axis {axis} of "{port.name}" is to take several sizes, but the model\'s code fixes it at '
                    f"{port.shape[axis]}.\n  Convert it once for each size."
                )


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The tensors in a model's result, named by their keys, fields or places."""
    if isinstance(value, torch.Tensor):
        if value.is_complex():
            raise PortError(f'"{name or "output"}" is complex. Return torch.view_as_real of it instead.')
        yield name or "output", value
        return
    items: list[tuple[Any, Any]]
    if isinstance(value, Mapping):
        items = list(value.items())
    elif dataclasses.is_dataclass(value):
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        items = list(zip(value._fields, value, strict=True))
    elif isinstance(value, tuple | list):
        name, items = name or "output", list(enumerate(value))
    elif value is None:
        items = []
    else:
        raise InputError(f'The model returns a {type(value).__name__} as "{name or "output"}"; expected only tensors.')
    for key, item in items:
        yield from _leaves(item, f"{name}_{key}" if name else str(key))


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = [(each, each.training) for each in module.modules() if hasattr(each, "training")]
    with suppress(NotImplementedError):  # an exported program has its mode built in
        module.eval()
    try:
        with torch.no_grad(), redirect_stdout(sys.stderr):
            yield
    finally:
        if modes and modes[0][1]:
            with suppress(NotImplementedError):
                module.train()  # it may be overridden to undo what eval did
        for each, training in modes:
            each.training = training


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's advice is for its own callers, and ours can act on none of it."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _refusal(error: Exception, scripted: bool) -> PortError:
    if type(error).__name__ == "GuardOnDataDependentSymNode":
        return PortError(
            "The model's Python code branches on the values of a tensor, which PyTorch cannot export.\n"
            "  Write the branch with torch.where or torch.cond, or give torch.jit.script(model)."
        )
    lacking = re.search(r"No ONNX function found for <\w+\(op='([^']+)'|operator '?(\w+::\w+)", str(error))
    if not lacking:
        return PortError(f"PyTorch cannot export the model: {_cause(error)}")
    operator = (lacking[1] or lacking[2]).replace("::", ".")
    first = (
        "Give the module itself or a .pt2 file, whose operators can be decomposed; if need be, supply"
        if scripted
        else "Supply"
    )
    return PortError(
        f"The PyTorch operator {operator} has no ONNX form.\n  {first} one with the `translations` argument of "
        f"npuport.convert: translations={{torch.ops.{operator}.default: an onnxscript function}}. Or write its "
        "kernel with `npuport op new`, and pass that with --op."
    )


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    lines = [line for line in str(error).splitlines() if line.strip()] or [""]
    # TorchScript puts a traceback first and the reason last.
    return f"{type(error).__name__}: {lines[-1 if 'TorchScript' in lines[0] else 0][:500]}"
