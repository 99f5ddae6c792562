"""Works out from its shapes how an acoustic model takes frames, carries state and returns scores."""

from collections.abc import Sequence

import numpy as np

from npuport.arrays import Tensors
from npuport.errors import InputError
from npuport.options import Shapes
from npuport.parity.state import find_state
from npuport.sources import Port, Request
from npuport.sources.models import onnx_file
from npuport.sources.models.torch_module import TorchModel
from npuport.sources.ports import check_names, quoted, shape_flag, show, sizes_of
from npuport.tasks.speech.ctc_settings import InputLayout
from npuport.tasks.speech.front_end import FrontEnd


def free_inputs(model: object, request: Request) -> list[Port]:
    """The inputs that --set leaves."""
    if not isinstance(model, TorchModel):
        ports = list(onnx_file.inputs_of(onnx_file.read_whole(model)))  # type: ignore[arg-type]
    elif model.stated is not None:
        ports = list(model.stated)
    else:
        names = model.arguments or tuple(request.shapes) or ("input",)
        wanted = {names[0], *model.required, *request.shapes}
        kinds = {name: "int64" if "len" in name or "mask" in name else "float32" for name in names}
        ports = [Port(name, kinds[name], None) for name in names if name in wanted]
    check_names("--shape", request.shapes, [port.name for port in ports])
    return [port for port in ports if port.name not in request.constants]


def find_input_layout(
    ports: Sequence[Port], shapes: Shapes, front_end: FrontEnd
) -> tuple[InputLayout, tuple[int, ...], Tensors]:
    """How frames go in, the lengths that the model or --shape fix, and the state's zeros."""
    floats = [port for port in ports if np.dtype(port.dtype).kind == "f"]
    if not floats:
        raise InputError(f"None of the inputs {quoted([port.name for port in ports])} takes floats, as audio needs.")
    main, waveform = floats[0], front_end.kind == "waveform"
    sizes = sizes_of(main, shapes) or (((1,), ()) if waveform else ((1,), (), ()))
    # An open first axis is the batch, unless nothing else is left for time.
    axes = [axis for axis in reversed(range(len(sizes))) if sizes[axis] != (1,)]
    all_open = not any(sizes[axis] for axis in axes)
    widths = [axis for axis in axes if all_open or sizes[axis] == (front_end.width,)]
    width_axis = None if waveform or not widths else widths[0]
    others = [
        axis for axis in (axes if len(axes) > 1 or waveform else reversed(range(len(sizes)))) if axis != width_axis
    ]
    if not others or (width_axis is None) != waveform or any(sizes[axis] not in ((), (1,)) for axis in others[1:]):
        wanted = "a waveform" if waveform else f"{front_end.kind} frames of {front_end.width} values"
        raise InputError(
            f'"{main.name}" takes {show(sizes)}, which does not fit {wanted}.\n'
            "  Say what the model was trained on, as in --front-end logmel:bins=40 or mfcc:bins=40,coefficients=13."
        )
    companions = {p.name: "mask" if "mask" in p.name else "length" for p in ports if p not in floats}
    layout = InputLayout.model_validate(
        {"front_end": front_end, "input": main.name, "rank": len(sizes), "companions": companions}
        | {"time_axis": others[0], "width_axis": width_axis}
    )
    return layout, sizes[others[0]], {port.name: _zeros(port, shapes) for port in floats[1:]}


def _zeros(port: Port, shapes: Shapes) -> np.ndarray:
    sizes = sizes_of(port, shapes)
    if sizes is None or sum(not axis for axis in sizes) > 1:
        raise InputError(f'"{port.name}" is taken for state. Give its shape, as in {shape_flag(port.name, sizes)}')
    return np.zeros([axis[-1] if axis else 1 for axis in sizes], port.dtype)


def pair_state(feed: Tensors, zeros: Tensors, outputs: Tensors) -> dict[str, str]:
    """By name where the names tell; else in order, as a PyTorch tuple has them."""
    state = {name: output for name, output in find_state(feed | zeros, outputs).items() if name in zeros}
    for name in (name for name in zeros if name not in state):
        free = (key for key, array in outputs.items() if array.shape == zeros[name].shape)
        if not (output := next((key for key in free if key not in state.values()), None)):
            raise InputError(
                f'No output has the shape {zeros[name].shape} of "{name}", so it cannot be carried as state.\n'
                f"  Return its next value from the model, or fix it with --set {name}=VALUE."
            )
        state[name] = output
    return {name: state[name] for name in zeros}


def find_scores(outputs: Tensors, classes: int) -> tuple[str, int]:
    """The output that has a score for each token, and the axis of those."""
    for name, array in outputs.items():
        axes = [axis for axis, size in enumerate(array.shape) if size == classes]
        if axes and array.dtype.kind == "f" and array.squeeze().ndim <= 2:
            return name, axes[-1]
    given = ", ".join(f'"{name}" {array.shape}' for name, array in outputs.items())
    raise InputError(f"There are {classes} tokens, the blank among them, but no output has as many classes: {given}.")
