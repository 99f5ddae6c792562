import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from npuport.targets import open_target

# The one thing that CI may lack, because the vendor's licence keeps its headers out of this repository.
NO_VENDOR_SDK = "set RKNN_SDK to a copy of airockchip/rknn-toolkit2"


def _fail_if_skipped_in_ci(report):
    """With CI=true, a test that would skip for want of a program or library fails."""
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason != NO_VENDOR_SDK:
            report.outcome, report.longrepr = "failed", f"With CI=true, this test may not be skipped: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


@pytest.fixture(scope="session")
def vendor_sdk():
    if "RKNN_SDK" not in os.environ:
        pytest.skip(NO_VENDOR_SDK)
    return Path(os.environ["RKNN_SDK"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def without_build_cache():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NPUPORT_NO_BUILD_CACHE", "1")
        yield


@pytest.fixture(scope="session")
def toolkit():
    """The real compiler, imported once for all tests."""
    with open_target("rk3588") as target:
        yield target


@pytest.fixture
def write_model(tmp_path):
    """Saves a graph in ONNX's text syntax. A weight is an array, or a shape to fill with seeded values."""

    def write(text, name="model.onnx", opset=17, **weights):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> graph {text}')
        random = np.random.default_rng(0)
        for key, value in weights.items():
            if isinstance(value, tuple):
                value = (random.normal(size=value) / np.sqrt(np.prod(value[1:]))).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), key))
        onnx.save(model, tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def make_samples():
    """Seeded samples. An input is a shape to fill with normal values, or an array that every sample has."""

    def make(count=4, seed=1, **inputs):
        random = np.random.default_rng(seed)
        return [
            {k: np.asarray(random.normal(size=v), np.float32) if isinstance(v, tuple) else v for k, v in inputs.items()}
            for _ in range(count)
        ]

    return make
