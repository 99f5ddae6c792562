import importlib.metadata
import logging
import os
import pty
import subprocess
import sys

from npuport.targets.rknn.log import read_log
from tests.doubles.command_line import cli  # noqa: F401

PROGRAM = """
import logging, time
from npuport.cli import progress

progress.show_lines()
log = logging.getLogger("npuport.test")
with progress.show_live(90):
    log.info("first [bold]phase")
    log.warning("a warning about \\x1b]0;title")
    log.debug("a detail")
    log.info("last [bold]phase")
log.info("afterwards")
"""


def test_a_terminal_gets_one_live_line_and_keeps_the_warnings():
    reader, writer = pty.openpty()
    subprocess.run([sys.executable, "-c", PROGRAM], stderr=writer, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = b""
    while b"afterwards" not in shown:
        shown += os.read(reader, 4096)
    os.close(reader)
    os.close(writer)
    text = shown.decode()
    assert "of a budget of 1:30]" in text and "last [bold]phase" in text and "a warning about  ]0;title\r\n" in text
    assert "first [bold]phase\r\n" not in text and "a detail" not in text


def test_a_pipe_gets_plain_lines():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert done.stderr == "first [bold]phase\na warning about \\x1b]0;title\nlast [bold]phase\nafterwards\n"


def test_verbose_lasts_for_one_command(cli):  # noqa: F811
    cli("--verbose", "formats")
    assert logging.getLogger("npuport").level == logging.DEBUG
    cli("formats")
    assert logging.getLogger("npuport").level == logging.INFO


def test_a_dump_of_registers_becomes_a_sentence():
    dump = "E RKNN: [10:00:00.000] REGTASK: The bit width of field value exceeds the limit, offset: 0x500c, shift = 0"
    assert read_log(dump).alarms == ("a layer's size does not fit the NPU's registers (REGTASK)",)


def test_version_help_and_completion(cli, monkeypatch):  # noqa: F811
    assert cli("--version")[:2] == (0, f"npuport {importlib.metadata.version('npuport')}\n")
    assert "\nPrecision:\n  --precision" in cli("convert", "--help")[1]
    for name, value in {"_NPUPORT_COMPLETE": "complete_bash", "COMP_WORDS": "npuport conv", "COMP_CWORD": "1"}.items():
        monkeypatch.setenv(name, value)
    assert cli()[1] == "convert\n"
