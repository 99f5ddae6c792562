"""`npuport.convert`: checks the options, and starts the compiler while the rest is imported."""

import contextlib
import dataclasses
import functools
import inspect
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec

from npuport import isolation, targets
from npuport.bundle.manifest import Manifest
from npuport.options import ConvertOptions
from npuport.targets.isolated_onnx import WORKER

if TYPE_CHECKING:
    from npuport.parity.record import Parity
    from npuport.porting.plan import PlanFile

_INTERNAL = ("operators", "keeps_scales", "repairs_plan", "planned_decoder")
Arguments = ParamSpec("Arguments")


@dataclasses.dataclass(frozen=True)
class Conversion:
    """A published bundle, and the records in it."""

    path: Path
    manifest: Manifest
    parity: "Parity"
    plan: "PlanFile"


def _take_fields_of(
    options: Callable[Arguments, ConvertOptions],
) -> Callable[[Callable[[ConvertOptions], Conversion]], Callable[Arguments, Conversion]]:
    """Give a function of the options their fields as its arguments: the model, and then the others by name."""
    model, *others = (each for each in inspect.signature(options).parameters.values() if each.name not in _INTERNAL)
    made = {each.name for each in dataclasses.fields(ConvertOptions) if callable(each.default_factory)}
    named = (
        each.replace(kind=each.KEYWORD_ONLY, default=None if each.name in made else each.default) for each in others
    )
    signature = inspect.Signature([model, *named], return_annotation=Conversion)

    def decorate(function: Callable[[ConvertOptions], Conversion]) -> Callable[Arguments, Conversion]:
        @functools.wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Conversion:
            signature.bind(*args, **kwargs)
            return function(options(*args, **kwargs))

        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in signature.parameters.values()}
        return call

    return decorate


@_take_fields_of(ConvertOptions)
def convert(options: ConvertOptions) -> Conversion:
    """Port a model, prove it against the original, and publish it at `output`. docs/converting.md has each argument.

    Raises PortError if it cannot be ported; the evidence is then in `output` + ".failed".
    """
    return convert_with(options)


def convert_with(options: ConvertOptions) -> Conversion:
    targets.check_target(options.target, options.precision)
    targets.backend_of(options.target).check_options(options)
    with contextlib.ExitStack() as stack:
        stack.enter_context(targets.warm_up(options.target, options.toolkit, options.toolkit_python))
        # This server's folder goes when npuport does, however it ends.
        scratch = Path(tempfile.mkdtemp(dir=stack.enter_context(isolation.server(WORKER)).folder))
        from npuport.operators.registry import build_operators
        from npuport.workflows.conversion import run_conversion

        operators = stack.enter_context(build_operators(options.op, options.op_device, scratch))
        records = run_conversion(dataclasses.replace(options, operators=operators), scratch)
        return Conversion(options.destination, *records)
