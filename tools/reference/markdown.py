"""Docstrings and tables as Markdown."""

import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence


def join_lines(text: str) -> str:
    return " ".join(text.split())


def escape(text: str) -> str:
    """Outside backticks, text such as `<stem>` would be taken for HTML."""
    return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or "&lt;", text)


def make_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(escape(join_lines(cell)).replace("|", "\\|") for cell in row) for row in (header, *rows)]
    lines.insert(1, " | ".join(["---"] * len(header)))
    return "\n".join(f"| {line} |" for line in lines)


def read_sections(docstring: str) -> dict[str, str]:
    """The sections of a docstring in Google's style. The text before them has the key ""."""
    first, *rest = re.split(r"^(Args|Returns|Raises):\n", docstring, flags=re.MULTILINE)
    return {
        "": first.strip(),
        **{name: textwrap.dedent(body) for name, body in zip(rest[::2], rest[1::2], strict=True)},
    }


def read_entries(section: str) -> dict[str, str]:
    return {name: join_lines(text) for name, text in re.findall(r"^(\w+): (.*(?:\n .*)*)", section, re.MULTILINE)}


def describe_fields(kind: type) -> Iterator[str]:
    """A class's own fields, each with its type, its default and the string that follows it."""
    body = ast.parse(inspect.getsource(kind)).body[0].body
    for node, following in itertools.zip_longest(body, body[1:]):
        if isinstance(node, ast.AnnAssign):
            about = join_lines(following.value.value) if isinstance(following, ast.Expr) else ""
            default = _find_default(node.value)
            declared = ast.unparse(node.annotation) + (f" = {ast.unparse(default)}" if default else "")
            yield f"- **{node.target.id}** (`{declared}`){': ' + escape(about) if about else ''}"


def _find_default(value: ast.expr | None) -> ast.expr | None:
    if isinstance(value, ast.Call):  # pydantic's Field
        return next(iter([*value.args, *(each.value for each in value.keywords if each.arg == "default")]), None)
    return value
