"""Rewrites, one rule a file, and the engine that applies them to a prepared model."""

import importlib
import pkgutil
from collections.abc import Collection, Sequence

import onnx_ir as ir

from npuport.errors import InputError, PortError
from npuport.graph.ir.builder import Builder
from npuport.graph.ir.editing import replace
from npuport.graph.ir.values import dtype, is_used, shape
from npuport.graph.rewrites.rule import Rule
from npuport.graph.simplify.driver import settle

__all__ = ["RULES", "Rule", "apply", "matches"]

_MODULES = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
# Each module here with a RULE.
RULES: dict[str, Rule] = {module.RULE.name: module.RULE for module in _MODULES if hasattr(module, "RULE")}


def matches(model: ir.Model, rule_name: str) -> list[str]:
    """The names of the nodes to which a rule applies."""
    rule = _find(rule_name)
    return [str(node.name) for node in model.graph if _applies(rule, node)]


def apply(model: ir.Model, rule_name: str, only: Collection[str] | None = None) -> list[str]:
    """Rewrite in place each matching node, or those of them named in `only`, and return their names.

    The model is simplified afterwards, so a rule may leave constants to fold and reshapes to merge. What must stay as
    it is written goes through `Builder.keep`.
    """
    rule = _find(rule_name)
    rewritten = []
    for node in list(model.graph):
        if (only is None or node.name in only) and _applies(rule, node):
            result = rule.rewrite(Builder(node, rule.name), node)
            replacements = [result] if isinstance(result, ir.Value) else list(result)
            _check_fit(rule, node, replacements)
            replace(node, replacements)
            rewritten.append(str(node.name))
    if rewritten:
        settle(model)
    return rewritten


def _find(name: str) -> Rule:
    if name not in RULES:
        raise InputError(f'There is no rewrite "{name}".\n  Use one of: {", ".join(sorted(RULES))}.')
    return RULES[name]


def _applies(rule: Rule, node: ir.Node) -> bool:
    return not node.domain and node.op_type in rule.op_types and rule.check(node) is None


def _check_fit(rule: Rule, node: ir.Node, replacements: Sequence[ir.Value | None]) -> None:
    for index, old in enumerate(node.outputs):
        new = replacements[index] if index < len(replacements) else None
        if new is None:
            fits = not is_used(old)
        else:
            facts = ((str(dtype(old)), str(dtype(new)), "None"), (shape(old), shape(new), None))
            fits = all(before == after or unknown in (before, after) for before, after, unknown in facts)
        if not fits:
            raise PortError(
                f'The rewrite {rule.name} of {node.op_type} "{node.name}" gives {dtype(new)} {shape(new)} '
                f'for "{old.name}", which is {dtype(old)} {shape(old)}.'
            )
