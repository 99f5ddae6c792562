import base64
import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import onnx
import pytest
from PIL import Image

import npuport
from npuport.parity.layers import LayerError
from npuport.parity.record import Example, Metric, TaskParity
from npuport.report.chart import chart
from npuport.report.page import render, report_of
from npuport.workflows import reporting
from npuport.workflows.layers import compare_layers
from tests.porting.seeded_faults import crash_on

HOSTILE = '"></title></svg><img src=x onerror=alert(1)><script>alert(1)</script>{{ 7 * 7 }}\u202e' + "W" * 150
TEXT = "(float[4, 16] x) => (y) { a = MatMul(x, w)  b = Softmax(a)  y = MatMul(b, w) }"
# A page around the report, at the width of a phone, which says what the browser has made of it.
FRAME = """<iframe src="report.html" style="width: 360px" onload="
  const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  all('details').forEach((each) => each.open = true);
  document.body.textContent = JSON.stringify({
    sideways: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    active: all('script, [onerror], [href], [src]:not([src^=data])').length,
    pictures: all('img').map((each) => each.naturalWidth),
    names: all('td code').filter((each) => each.title.includes('<script>alert(1)')).length,
    line: all('polyline')[0].getBoundingClientRect().width,
    colours: [...new Set(all('.stages div').map((each) => getComputedStyle(each).borderColor))].length,
  })"></iframe>"""


@pytest.fixture
def model(write_model):
    path = write_model(TEXT, w=(16, 16))
    proto = onnx.load(path)
    for index, node in enumerate(proto.graph.node):
        node.name = f"{HOSTILE}{index}"
    proto.graph.node[-1].output[0] = proto.graph.output[0].name = HOSTILE
    onnx.save(proto, path)
    return path


@pytest.fixture
def samples(make_samples):
    return make_samples(x=(4, 16))


def test_each_bundle_has_a_report_with_an_emulated_chart(seeded, model, samples, tmp_path):
    done = seeded(model, samples, crash_on("Softmax"))
    page = (done.path / "report.html").read_text()
    assert "report.html" in done.manifest.files
    for words in ("Passed", "4 real samples", "Moved to the CPU", "Emulated", "<polyline", "costliest", "memory"):
        assert words in page
    assert re.findall(r'<div class="(npu|cpu)">', page) == ["npu", "cpu", "npu"]
    assert "&lt;script&gt;alert(1)&lt;/script&gt;{{ 7 * 7 }}" in page
    assert not any(text in page for text in ("<script", "<img", "\u202e", str(tmp_path), "/npuport-"))


def test_a_failure_has_one_too(seeded, model, samples, tmp_path):
    with pytest.raises(npuport.PortError, match="would run on"):
        seeded(model, samples, cpu=["MatMul"])
    page = (tmp_path / "out.failed/report.html").read_text()
    assert all(words in page for words in ("Not converted", "--allow-cpu", "Kept on the CPU", "Stages"))
    assert "Passed" not in page and "<script" not in page


@pytest.mark.parametrize(("part", "loss"), [("emulate", "has no chart"), ("render", "no report.html")])
def test_a_broken_report_loses_no_bundle_or_refusal(seeded, model, samples, tmp_path, monkeypatch, part, loss):
    monkeypatch.setattr(reporting, part, lambda *_: 1 / 0)
    done = seeded(model, samples)
    assert done.parity.verdict == "pass" and loss in done.parity.warnings[0]
    assert loss in (done.path / "parity.json").read_text()
    assert (done.path / "report.html").exists() == (part == "emulate")
    with pytest.raises(npuport.PortError, match="would run on"):
        seeded(model, samples, cpu=["MatMul"])
    assert loss in (tmp_path / "out.failed/parity.json").read_text()


def test_the_chart_is_logarithmic_and_takes_zero_and_nan():
    def layers(*errors):
        fields = {"name": "n", "operators": (), "tensor": "t", "device": "npu", "precision": "fp16"}
        return [LayerError(**fields, own=error, accumulated=error) for error in errors]

    plot = chart(layers(1e-4, 1e-3, 1e-2, 0))
    assert [mark.own for mark in plot.marks] == [100, 50, 0, 100]
    assert plot.levels == [(100, "1e-4"), (50, "1e-3"), (0, "1e-2")]
    assert [mark.accumulated for mark in chart(layers(0, None, 1e30)).marks] == [100, 0, 0]


def test_in_a_browser(seeded, model, samples, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("needs chromium on PATH (apt install chromium)")
    bundle = seeded(model, samples, cpu=["Softmax"]).path
    Image.new("RGB", (640, 48)).save(picture := io.BytesIO(), "JPEG")
    jpeg = base64.b64encode(picture.getvalue()).decode()
    worst = (
        Example(sample=HOSTILE, caption=HOSTILE, kind="text", original=HOSTILE, ported=""),
        Example(sample=HOSTILE, caption="", kind="jpeg", original=jpeg, ported=HOSTILE),
    )
    task = TaskParity(samples=2, metrics=(Metric(name=HOSTILE, value=0.5, limit=1),), worst=worst)
    report = report_of(bundle, compare_layers(bundle))
    page = render(replace(report, model=HOSTILE, parity=report.parity.model_copy(update={"task": task})))
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    (tmp_path / "frame.html").write_text(FRAME)
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync
        --disable-component-update --allow-file-access-from-files --dump-dom"""
    command = [browser, *flags.split(), *["--no-sandbox"] * (os.geteuid() == 0), f"--user-data-dir={tmp_path / 'user'}"]
    dom = subprocess.run([*command, (tmp_path / "frame.html").as_uri()], capture_output=True, text=True, timeout=120)
    seen = json.loads(re.search(r"<body>(\{.*\})", dom.stdout)[1])
    assert (seen["sideways"], seen["active"], seen["pictures"], seen["colours"]) == (0, 0, [640, 0], 2)
    assert seen["names"] >= 6 and seen["line"] > 200
