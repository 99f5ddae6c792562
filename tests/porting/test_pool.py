import threading
from types import SimpleNamespace

import onnx_ir as ir
import pytest

from npuport.graph.partition import Part
from npuport.porting.building.pool import BuildPool
from npuport.porting.plan import Plan
from npuport.targets.cpu import cpu_build
from npuport.targets.protocol import BuildError, Compiled


class HeldTarget:
    """Its compiler works until `finish` is set or the build is closed."""

    latency = None

    def __init__(self):
        self.started, self.finish, self.closed = (threading.Event() for _ in range(3))

    def stage(self, part, settings, folder):
        return SimpleNamespace(stage=cpu_build(part, folder).stage, compile=self.compile, close=self.close)

    def compile(self, seconds):
        self.started.set()
        assert self.finish.wait(seconds)
        if self.closed.is_set():
            raise BuildError("it was stopped")
        return Compiled()

    def close(self):
        self.closed.set()
        self.finish.set()


@pytest.fixture
def build(write_model):
    model = ir.load(write_model("(float[4] x) => (float[4] y) { [relu] y = Relu(x) }"))
    return lambda pool: pool.deploy(model, Plan(), [Part(nodes=tuple(model.graph), on_cpu=False)])


def test_a_speculative_build_that_is_not_taken_is_stopped_and_removed(build, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with BuildPool(target := HeldTarget(), scratch, 60) as pool:
        with pool.speculate(build):
            assert target.started.wait(30)
        assert target.closed.is_set() and not any(scratch.iterdir())


def test_a_speculative_build_that_is_taken_lives_as_long_as_the_pool(build, tmp_path):
    with BuildPool(target := HeldTarget(), tmp_path, 60) as pool:
        with pool.speculate(build) as take:
            target.finish.set()
            deployment = take()
        assert not deployment.failure and deployment.folder.is_dir() and not target.closed.is_set()
    assert target.closed.is_set()
