"""The page of commands and options."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer

from npuport.cli import application
from npuport.cli.topics import find_topic
from tools.reference.markdown import escape, join_lines


def list_blocks() -> Iterator[str]:
    yield "# Command line"
    yield from _describe(typer.main.get_command(application()), "npuport")


def _describe(command: Any, path: str) -> Iterator[str]:
    yield f"## {path}"
    yield from (escape(join_lines(each)) for each in inspect.cleandoc(command.help or "").split("\n\n"))
    topics: dict[str, list[str]] = {}
    for parameter in command.params:
        topics.setdefault(find_topic(parameter), []).append(_describe_parameter(parameter))
    for topic, lines in topics.items():
        yield from (f"**{topic}**", "\n".join(lines))
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from _describe(inner, f"{path} {name}")


def _describe_parameter(parameter: Any) -> str:
    name = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "option":
        name = ", ".join((*parameter.opts, *parameter.secondary_opts)) + ("" if parameter.is_flag else f" {name}")
    default = "" if parameter.default in (None, "") or isinstance(parameter.default, bool) else parameter.default
    note = " It is required." if parameter.required else f" The default is `{default}`." if default != "" else ""
    return f"- `{name}`: {escape(parameter.help or '')}{note}"
