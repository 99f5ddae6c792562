"""An engine in a child process, where it can crash or hang without harm."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npuport.arrays import Array, Tensors
from npuport.isolation import Child, ChildError

SECONDS = 600


class Isolated:
    """A runner whose process starts with its first call, and again after `close`.

    The worker's session has the methods `open`, which takes the `arguments`, and `run`.
    """

    python: Path | None = None
    """The worker's interpreter, if it is not this one."""
    seconds: float = SECONDS
    """The time limit of a call."""

    def __init__(self, worker: Path, **arguments: Any) -> None:
        self._worker, self._arguments = worker, arguments
        self._child: Child | None = None
        self._turn = threading.Lock()
        self.log = ""
        """What the engine printed, if it failed to open."""

    def open(self, seconds: float = SECONDS) -> Child:
        if self._child is not None:
            return self._child
        child = self._child = Child(self._worker, self.python)
        try:
            child.call("open", timeout=seconds, **self._arguments)
        except BaseException:
            self.log = child.log()
            self.close()
            raise
        return child

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        return self.call("run", inputs)

    def call(self, method: str, inputs: Mapping[str, Array], **arguments: Any) -> Tensors:
        with self._turn:
            try:
                return self.open().call(method, inputs, timeout=self.seconds, **arguments)[1]
            except ChildError as error:
                if error.kind != "raised":  # One input that ends the process must not spoil the next.
                    self.close()
                raise

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.close()
