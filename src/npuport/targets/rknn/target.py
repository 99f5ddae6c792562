"""A Rockchip NPU as a target."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from npuport import build_cache
from npuport.bundle.manifest import Stage
from npuport.operators.registry import is_custom, operators_in, use_of
from npuport.runtime.rockchip.chips import CHIPS
from npuport.targets.protocol import Build, Settings
from npuport.targets.rknn.build import RknnBuild
from npuport.targets.rknn.export import export, move_scaling_to_runtime
from npuport.targets.rknn.support import RknnSupport
from npuport.toolchain import Toolchain
from npuport.toolchain.releases import PACKAGE


class RknnTarget(RknnSupport):
    engine = "the vendor's simulator, which runs a rebuild of each stage and not the .rknn file; no board"

    def __init__(self, name: str, toolchain: Toolchain) -> None:
        super().__init__(name)
        self.tools: Mapping[str, str] = {PACKAGE: toolchain.version}
        self._toolchain, self.has_dynamic_files = toolchain, not CHIPS[name].mini_runtime
        build_cache.trim()

    def stage(self, part: ir.Model, settings: Settings, folder: Path) -> Build:
        custom = list(filter(is_custom, part.graph))
        operators, calls = operators_in(custom), tuple(use_of(node).call for node in custom)
        inputs, outputs = export(part, four_axes=CHIPS[self.name].mini_runtime)
        options: dict[str, object] = {"target_platform": self.name}
        if settings.pixels:
            inputs = tuple(
                w.model_copy(update={"engine_dtype": "uint8"}) if w.name in settings.pixels else w for w in inputs
            )
            options |= move_scaling_to_runtime(part) if len(inputs) == 1 else {}
        if settings.disabled_rules:
            options["disable_rules"] = list(settings.disabled_rules)
        stage = Stage(
            name="stage",
            device="npu",
            file="stage.rknn",
            source="stage.onnx",
            options=options,
            operators=calls,
            inputs=inputs,
            outputs=outputs,
        )
        ir.save(part, folder / "stage.onnx")
        return RknnBuild(stage, folder, self._toolchain, operators)

    def stage_dynamic(self, merged: onnx.ModelProto, stages: Sequence[Stage], folder: Path) -> Build:
        shapes = [[list(wire.engine_shape or ()) for wire in stage.inputs] for stage in stages]
        stage = stages[0].model_copy(update={"options": stages[0].options | {"dynamic_input": shapes}})
        onnx.save(merged, folder / str(stage.source))
        return RknnBuild(stage, folder, self._toolchain)
