"""What a rewrite rule is."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from npuport.graph.ir.builder import Builder


@dataclass(frozen=True)
class Rule:
    """A replacement for a node. It is equal in real arithmetic, unless `difference` says otherwise.

    `check` returns None if the rule applies to a node of one of `op_types`, and otherwise why it declines.
    `rewrite` builds and returns the replacements of that node's outputs. Both may read the node's neighbours;
    neither edits them, and those left unused are removed.
    """

    name: str
    summary: str
    op_types: Collection[str]
    check: Callable[[ir.Node], str | None]
    rewrite: Callable[[Builder, ir.Node], ir.Value | Sequence[ir.Value | None]]
    last_resort: bool = False
    """The result is slow on an NPU that takes the node as it is, so other repairs are tried first."""
    saves_pass: bool = False
    """The result makes one pass fewer over a whole tensor, so as a speed rule it is applied wherever it can be."""
    difference: str | None = None
    """Where the result is not the original's, as a sentence."""
