"""Writes the pages of the reference that come from the code: python -m tools.reference"""

from tools.reference import FOLDER, make_pages

for name, text in make_pages().items():
    (FOLDER / name).write_text(text, encoding="utf-8")
