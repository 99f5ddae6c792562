"""The user's options as they hold for one graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from npuport.bundle.manifest import Precision
from npuport.operators.registry import Operator
from npuport.options import ConvertOptions
from npuport.parity.limits import Limits, limits_for
from npuport.porting.building.context import PrecisionOptions
from npuport.porting.spec import GraphSpec


@dataclass(frozen=True)
class GraphSettings:
    precision: PrecisionOptions
    limits: Limits
    int8_limits: Limits
    """For a model that is quantized already."""
    allow_cpu: bool
    operators: Sequence[Operator]
    repairs_plan: bool = False

    @classmethod
    def of(cls, options: ConvertOptions) -> "GraphSettings":
        name = cast(Precision, options.precision)
        arithmetic = False if options.fp16_arithmetic is None and name != "auto" else options.fp16_arithmetic
        precision = PrecisionOptions(
            name, options.fp16, options.int8, fp16_arithmetic=arithmetic, keeps_scales=options.keeps_scales
        )
        limits, int8_limits = (
            limits_for(each, cosine=options.min_cosine, nrmse=options.max_nrmse, equal=options.min_equal)
            for each in (name, "int8")
        )
        return cls(precision, limits, int8_limits, options.allow_cpu, options.operators, options.repairs_plan)

    def for_graph(self, graph: GraphSpec) -> "GraphSettings":
        """A recipe may fix a graph's precision. It then has that precision's own gate."""
        if graph.int8_weights:
            return replace(self, precision=PrecisionOptions(), limits=self.int8_limits)
        if graph.precision is None or graph.precision == self.precision.precision:
            return replace(self, limits=self.int8_limits) if graph.source.quantized else self
        own = PrecisionOptions(graph.precision, fp16_arithmetic=self.precision.fp16_arithmetic)
        return replace(self, precision=own, limits=limits_for(graph.precision))
