"""The vendor's compiler and simulator, as seen from npuport's own process."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from npuport.arrays import Array
from npuport.isolation import Child, server
from npuport.toolchain import Toolchain, ensure

WORKER = Path(__file__).with_name("worker.py")
RUN_SECONDS = 900
# One of its graph rules takes far less than this plus a correct build's whole time, or else never ends.
RULE_SECONDS = 15


@contextlib.contextmanager
def start_compiler(toolkit: str | None, toolkit_python: Path | None) -> Iterator[Toolchain]:
    """Start importing the toolkit, which takes seconds, while the caller goes on."""
    toolchain = ensure(toolkit, toolkit_python)
    with server(WORKER, toolchain.python):
        yield toolchain


class Simulator:
    """One model in the toolkit. Once built, it has the calls of a board's RKNNLite."""

    def __init__(self, toolchain: Toolchain, plugins: Sequence[Mapping[str, Any]] = ()) -> None:
        self._child, self._plugins = Child(WORKER, toolchain.python), plugins

    def build(self, source: Path, options: Mapping[str, Any], seconds: float, export: Path | None = None) -> None:
        # That module imports onnx, which the start of the toolkit must not wait for.
        from npuport.targets.rknn.log import ends_in_a_rule

        files: dict[str, Any] = {"source": str(source), "export": export and str(export)}

        def stalled(log: str, silence: float) -> bool:
            return silence > RULE_SECONDS + seconds / 10 and ends_in_a_rule(log)

        self._child.call("build", timeout=seconds, stalled=stalled, options=options, plugins=self._plugins, **files)

    def log(self) -> str:
        return self._child.log()

    def inference(self, inputs: list[Array]) -> list[Array]:
        feed = {str(index): array for index, array in enumerate(inputs)}
        return list(self._child.call("inference", feed, timeout=RUN_SECONDS)[1].values())

    def release(self) -> None:
        self._child.close()
