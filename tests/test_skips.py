"""With CI=true, a missing program fails a test."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest

@pytest.fixture
def program():
    pytest.skip("needs a program")

def test_in_a_fixture(program): ...

def test_in_the_body():
    pytest.skip("needs a program")

@pytest.mark.skipif(True, reason="needs a program")
def test_by_a_mark(): ...

def test_with_the_vendors_headers(vendor_sdk): ...
"""


@pytest.mark.parametrize(
    ("ci", "status", "summary"), [("true", 1, "1 failed, 1 skipped, 3 errors"), ("", 0, "5 skipped")]
)
def test_only_ci_turns_a_skip_into_a_failure(tmp_path, ci, status, summary):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_programs.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('an_absent_module')")
    environment = {name: value for name, value in os.environ.items() if name != "RKNN_SDK"} | {"CI": ci}
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == status and done.stdout.splitlines()[-1].startswith(summary), done.stdout
