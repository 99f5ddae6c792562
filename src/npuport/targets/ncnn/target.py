"""ncnn as a target. A stage is written directly, in stock layers."""

import contextlib
import importlib.metadata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from npuport.bundle.manifest import Stage, Wire
from npuport.errors import MissingError
from npuport.operators.registry import is_custom, operator_of, use_of
from npuport.runtime.ncnn import FP16_ARITHMETIC, INDEX_CHECKS, host_engine
from npuport.targets.ncnn.arm import find_arm_python, open_arm_kernels
from npuport.targets.ncnn.build import FP16, FUSION, Fp16Layer, NcnnBuild
from npuport.targets.ncnn.fusion import optimised
from npuport.targets.ncnn.lowering import lower
from npuport.targets.ncnn.network import net
from npuport.targets.ncnn.network.sizes import are_fixed, product
from npuport.targets.ncnn.precision import MULTIPLYING, allow_fp16, mark_exact, quantize_weights, with_masks
from npuport.targets.ncnn.support import NcnnSupport
from npuport.targets.ncnn.writing import with_splits, write
from npuport.targets.protocol import Build, Compiled, Fp16Kernels, Layer, Settings


class NcnnTarget(NcnnSupport):
    def __init__(self) -> None:
        self.engine = host_engine()
        self.tools: Mapping[str, str] = {"ncnn": importlib.metadata.version("ncnn")}
        self._missing: MissingError | None = None

    def open_fp16_kernels(self) -> contextlib.AbstractContextManager[Fp16Kernels]:
        """A set-up that has failed is not tried again for each graph and bucket."""
        if self._missing is None:
            try:
                return open_arm_kernels(find_arm_python())
            except MissingError as error:
                self._missing = error
        raise self._missing

    def stage(self, part: ir.Model, settings: Settings, folder: Path) -> Build:
        fuse = FUSION not in settings.disabled_rules
        lowered = lower(part, settings.full_precision, fuse, prefers_gemm=settings.int8_weights)
        layers = optimised(lowered.scope.layers, fuse)
        mark_exact(layers, everywhere=FP16 in settings.disabled_rules)
        quantize_weights(layers if settings.int8_weights else ())
        allow_fp16(layers, set(settings.fp16_arithmetic))
        layers = with_masks(with_splits(layers))
        custom = [
            (layer, node) for layer in layers if (node := layer.node) and is_custom(node) and layer.type == node.op_type
        ]
        for number, (layer, _) in enumerate(custom):
            layer.params[0] = number
        ports = {blob: wire.name for blob, wire in {**lowered.inputs, **lowered.outputs}.items()}
        ports |= {blob: f"{node}/bad_index" for blob, node in lowered.index_checks.items()}
        names = write(layers, ports, folder / "stage.param", folder / "stage.bin")

        def named(wires: Mapping[net.Blob, Wire]) -> tuple[Wire, ...]:
            return tuple(wire.model_copy(update={"engine_name": names[blob]}) for blob, wire in wires.items())

        in_fp16 = [
            Fp16Layer(str(layer.node.name), *(tuple(map(names.__getitem__, b)) for b in (layer.inputs, layer.outputs)))
            for layer in layers
            if layer.fp16 and layer.node and layer.type != "Split"
        ]
        checks: dict[str, Any] = {"sizes": lowered.scope.sizes.steps(), "rows": lowered.scope.limits}
        checks[INDEX_CHECKS] = {names[blob]: node for blob, node in lowered.index_checks.items()}
        stage = Stage(
            name="stage",
            device="ncnn",
            file="stage.param",
            weights="stage.bin",
            options={name: value for name, value in checks.items() if value} | {FP16_ARITHMETIC: bool(in_fp16)},
            operators=tuple(use_of(node).call for _, node in custom),
            inputs=named(lowered.inputs),
            outputs=named(lowered.outputs),
        )
        libraries = {each.package.name: each.libraries for each in (operator_of(node) for _, node in custom)}
        compiled = Compiled(layers=_table(layers, part), rules=(FP16, FUSION))
        return NcnnBuild(stage, folder, compiled, libraries, in_fp16)


def _table(layers: Sequence[net.Layer], part: ir.Model) -> tuple[Layer, ...]:
    places = {node: index for index, node in enumerate(part.graph)}
    return tuple(
        Layer(
            op=layer.type,
            node=places.get(layer.node) if layer.node else None,
            on_cpu=False,
            multiplies=layer.type in MULTIPLYING,
            cycles=0,
            elements=size if are_fixed(size := product(layer.outputs[0].dims)) else 0,
            dtype=layer.dtype,
            fp16_arithmetic=layer.fp16,
        )
        for layer in layers
        if layer.type not in ("Input", "Output", "Split")
    )
