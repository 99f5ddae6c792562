"""Reads the characters of a PP-OCR recognizer."""

from pathlib import Path

from npuport.errors import InputError, require
from npuport.recipes.ctc.tokens import BLANKS
from npuport.sources.models.onnx_file import read_graph
from npuport.text import read_text


def read_characters(recognizer: Path, given: str | Path | None, classes: int) -> list[str]:
    """What each class writes. PaddleOCR puts the blank before a dictionary's lines, and mostly a space after them."""
    if given:
        origin, listed = str(given), _read_file(Path(given).expanduser())
    elif text := {each.key: each.value for each in read_graph(recognizer).metadata_props}.get("character"):
        origin, listed = f"the metadata of {recognizer.name}", _split_lines(text)
    else:
        raise InputError(
            f"{recognizer.name} holds no dictionary. Name its own with --tokens, such as ppocr_keys_v1.txt or the "
            "inference.yml that came with it."
        )
    if len(listed) == classes and listed[0].lower() in (*BLANKS, "blank", ""):
        listed = listed[1:]
    if len(listed) not in (classes - 2, classes - 1):
        raise InputError(
            f"The dictionary in {origin} has {len(listed):,} characters, and {recognizer.name} has {classes:,} classes."
            f"\n  It needs a dictionary of {classes - 2:,} characters, one on each line. Name that with --tokens."
        )
    return ["", *listed, " "][:classes]


def _split_lines(text: str) -> list[str]:
    """A line may be a space, or a character that Unicode counts as a line break."""
    return text.replace("\r\n", "\n").rstrip("\n").split("\n")


def _read_file(path: Path) -> list[str]:
    text = read_text(path)
    if path.suffix.lower() not in (".yml", ".yaml"):
        return _split_lines(text)
    yaml = require("yaml", "vision")
    try:
        return list(map(str, yaml.load(text, yaml.BaseLoader)["PostProcess"]["character_dict"]))
    except (yaml.YAMLError, LookupError, TypeError):
        raise InputError(f"{path} has no list PostProcess.character_dict, as PaddleOCR's inference.yml does.") from None
