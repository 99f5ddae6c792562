"""Reads the commands and the code out of the manual."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def list_commands(text):
    return [shlex.split(line, comments=True)[1:] for line in re.findall(r"^    (npuport .*)", text, re.MULTILINE)]


def list_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(page), re.DOTALL)
