"""The page of rewrite rules."""

import importlib
from collections.abc import Iterator

from npuport import targets
from npuport.graph import rewrites
from tools.reference.markdown import make_table


def list_blocks() -> Iterator[str]:
    yield "# Rewrites"
    yield (
        "A rewrite replaces nodes with others that compute the same. Every result goes through the gate, so a rewrite "
        "that does not hold for a model is dropped. A target applies a rule **always**, for **speed** where that is "
        "predicted to pay, or only as a [**repair**](../explanation/conversion.md#repairs)."
    )
    rules = dict(sorted(rewrites.RULES.items()))
    rows = (
        (f"`{name}`", _read_equation(name), *(_find_use(name, each) for each in ("rk3588", "ncnn"))) for name in rules
    )
    yield make_table(("Rule", "Equation", "Rockchip", "ncnn"), rows)
    yield "## Rules that are not exact"
    yield "The others are equal in real arithmetic, though they may round differently."
    yield "\n".join(f"- `{name}`: {rule.difference}" for name, rule in rules.items() if rule.difference)


def _read_equation(name: str) -> str:
    return (importlib.import_module(f"{rewrites.__name__}.{name}").__doc__ or "").partition("\n\n")[0]


def _find_use(name: str, target: str) -> str:
    support = targets.support_of(target)
    return "always" if name in support.needed_rules else "speed" if name in support.speed_rules else "repair"
