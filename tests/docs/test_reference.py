"""The manual says what the code does, and links to what exists."""

import inspect
import re

import pytest
import typer

from npuport.cli import application
from tests.docs.pages import ROOT, list_commands, read_page
from tools.reference import FOLDER, make_pages, python_api
from tools.reference.markdown import read_entries, read_sections

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FUNCTIONS = python_api.list_functions() | {
    name: method for kind in python_api.list_classes() for name, method in python_api.list_methods(kind).items()
}
CANNOT_FAIL = ("Model.close", "Stream.reset", "FrontEnd.features")


def test_the_generated_pages_are_current():
    for name, text in make_pages().items():
        assert (FOLDER / name).read_text(encoding="utf-8") == text, "Run `make docs`."


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_describes_its_arguments_result_and_errors(name):
    function = FUNCTIONS[name]
    sections = read_sections(inspect.getdoc(function))
    assert list(read_entries(sections.get("Args", ""))) == [each.name for each in python_api.list_arguments(function)]
    assert ("Returns" in sections) == (inspect.signature(function).return_annotation is not None)
    assert ("Raises" in sections) == (name not in CANNOT_FAIL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_flags_exist(page):
    text = read_page(page)
    for target, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    for words in list_commands(text):
        command = typer.main.get_command(application())
        while hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert set(re.findall(r"--[a-z][\w-]*", " ".join(words).partition(" | ")[0])) <= known


def test_the_code_names_only_pages_that_exist():
    files = [path for pattern in ("src/**/*.py", "src/**/*.h", "benchmarks/*.py") for path in ROOT.glob(pattern)]
    named = {page for path in files for page in re.findall(r"docs/[\w/-]+\.md", read_page(path))}
    assert named and [page for page in named if not (ROOT / page).exists()] == []
