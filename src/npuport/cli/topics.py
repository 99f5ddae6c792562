"""A command whose --help has a section for each topic. Typer does that only in boxes, which are slow to import."""

from typing import Any

from typer.core import TyperCommand


class TopicCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        topics: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                topics.setdefault(find_topic(parameter), []).append(record)
        for topic, records in topics.items():
            with formatter.section(topic):
                formatter.write_dl(records)


def find_topic(parameter: Any) -> str:
    usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
    return getattr(parameter, "rich_help_panel", None) or usual
