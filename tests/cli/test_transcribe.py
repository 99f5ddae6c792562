import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from npuport.bundle.task import TaskSpec
from npuport.cli import application
from npuport.errors import InputError
from tests.doubles.bundles import one_stage

# Silence is the blank, a positive level is "a", and a negative one "b".
LEVELS = """g (float[1,1,32000] x) => (float[1,3,100] y) <float[3,1,1] w = {0, 9, -9}, float[3] b = {1, 0, 0}>
    { y = Conv<strides=[320]>(x, w, b) }"""
AXES = {"input": "x", "rank": 3, "time_axis": 2, "width_axis": None, "output": "y", "class_axis": 1}
SETTINGS = {"front_end": {}, "blank": 0, "stride": 320, "windows": [32000], **AXES}


def signal(rate):
    return np.repeat([0, 0.5, 0, -0.5, *[0] * 24, 0.5, 0], rate // 10)


@pytest.fixture
def bundle(tmp_path):
    return one_stage(tmp_path / "bundle", LEVELS, task=TaskSpec(kind="ctc", labels=("", "a", "b"), settings=SETTINGS))


def transcribe(*arguments):
    return CliRunner().invoke(application(), ["transcribe", *map(str, arguments)])


def test_files_and_formats(bundle, tmp_path):
    files = [tmp_path / name for name in ("a.wav", "broken.mp3", "c.flac")]
    soundfile.write(files[0], signal(16000), 16000)
    files[1].write_text("no audio")
    soundfile.write(files[2], signal(44100), 44100)
    done = transcribe(bundle, *files, "--json")
    assert done.exit_code == 2
    assert "broken.mp3" in done.stderr
    lines = list(map(json.loads, done.stdout.splitlines()))
    assert [(line["file"], line["text"]) for line in lines] == [(str(files[0]), "aba"), (str(files[2]), "aba")]
    assert lines[0]["segments"][0]["words"][1] == {"text": "b", "start": 0.3, "end": 0.4}
    assert transcribe(bundle, files[0]).stdout == "aba\n"
    transcribe(bundle, *files, "--format", "srt", "-o", tmp_path / "out")
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["a.srt", "c.srt"]
    assert (tmp_path / "out/a.srt").read_text().startswith("1\n00:00:00,100 --> 00:00:00,400\nab\n\n2\n")


def test_standard_input_is_answered_while_it_is_open(bundle):
    command = [sys.executable, "-m", "npuport", "transcribe", bundle, "-", "--rate", "8000", "--stream", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write((signal(8000) * 32767).astype("<i2").tobytes())
        process.stdin.flush()
        first = json.loads(process.stdout.readline())
        process.stdin.close()
        rest = list(map(json.loads, process.stdout))
    assert (first["text"], first["final"]) == ("ab", False)
    assert [line["text"] for line in rest if line["final"]] == ["ab", "a"]
    assert process.returncode == 0


@pytest.mark.parametrize(
    "arguments", [["--format", "doc"], ["b.wav", "--format", "srt"], ["--translate"], ["x/a.mp3", "-o", "out"]]
)
def test_refusals(bundle, arguments):
    assert isinstance(transcribe(bundle, "a.wav", *arguments).exception, InputError)


def test_another_kind_of_bundle_is_refused(tmp_path):
    assert "does not transcribe" in str(transcribe(one_stage(tmp_path / "plain"), "a.wav").exception)
