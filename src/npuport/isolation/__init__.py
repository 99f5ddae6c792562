"""Runs code that may crash or hang in child processes, under a time limit.

A handler is a script that defines `Session`. Each of its methods takes a dict of arrays and JSON arguments, and returns
a JSON result and a dict of arrays.
"""

import contextlib
import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from npuport.arrays import Array, Tensors
from npuport.errors import MissingError, PortError
from npuport.isolation import wire

START_SECONDS = 300
_LOOK_EVERY = 2


class ChildError(PortError):
    """The work in a child process raised, crashed or ran out of time."""

    def __init__(
        self, detail: str, kind: Literal["raised", "crashed", "hung"], *, types: Sequence[str] = (), status: int = 0
    ) -> None:
        super().__init__(f"{types[0]}: {detail}" if types else detail)
        self.detail, self.kind = detail, kind
        self.types = tuple(types)
        """The names of the classes of what was raised, with their bases and those of its causes."""
        self.status = status
        """The exit status after a crash. It is negative for a signal."""

    @property
    def hung(self) -> bool:
        return self.kind == "hung"


class Server:
    """A process that has imported a handler. `folder` is scratch space that goes when it ends, even after kill -9."""

    def __init__(self, handler: Path, python: Path | None) -> None:
        if sys.platform == "win32":
            raise MissingError("Converting needs Linux. On Windows, use WSL2 or a container.")
        self.folder = Path(tempfile.mkdtemp(prefix="npuport-"))
        self._python = (python or Path(sys.executable)).absolute()
        self._lock = threading.Lock()
        self._ready = False
        self._problem: str | None = None
        self._owner = os.getpid()
        self._control, theirs = socket.socketpair()
        # -I keeps the user's PYTHONPATH and site packages out of another interpreter. -u saves the log of a crash.
        command = [self._python, "-u", *(["-I"] if python else []), Path(__file__).with_name("server.py")]
        try:
            self._process = subprocess.Popen(
                [*map(str, command), str(handler.absolute()), str(theirs.fileno()), str(self.folder)],
                pass_fds=[theirs.fileno()],
                cwd=self.folder,
                env={**os.environ, "TMPDIR": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            self._control.close()
            self.folder.rmdir()
            raise MissingError(f"{self._python} does not start: {error.strerror}.\n  Run: npuport doctor") from None
        finally:
            theirs.close()
        self._control.settimeout(START_SECONDS)

    def fork(self, connection: socket.socket) -> int:
        with self._lock:
            if not self._ready:
                self._await_start()
            try:
                wire.send(self._control, {}, {})
                socket.send_fds(self._control, [b"\0"], [connection.fileno()])
                return int(wire.receive(self._control)[0]["pid"])
            except (EOFError, OSError):
                raise ChildError("the process that starts workers has ended", "crashed") from None

    def end(self, pid: int) -> int:
        """Kill a child, and return its exit status."""
        with self._lock, contextlib.suppress(OSError, EOFError):
            wire.send(self._control, {"end": pid}, {})
            return int(wire.receive(self._control)[0].get("status", 0))
        return 0

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        # Closing is not enough where the application has forked, and its child holds the socket too.
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        if not self._ready:
            self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _await_start(self) -> None:
        try:
            self._problem = self._problem or wire.receive(self._control)[0].get("error")
        except (EOFError, OSError):
            self._problem = "it crashed or hung on start"
        if self._problem:
            raise MissingError(f"{self._python} cannot start a worker: {self._problem}\n  Run: npuport doctor")
        self._ready = True


_servers: dict[tuple[Path, Path | None], Server] = {}
_users: Counter[tuple[Path, Path | None]] = Counter()
_registry = threading.Lock()


@contextlib.contextmanager
def server(handler: Path, python: Path | None = None) -> Iterator[Server]:
    """The server for a handler. It starts in the background, is shared, and ends with its last user."""
    key = handler, python
    with _registry:
        if key not in _servers:
            _servers[key] = Server(handler, python)
        _users[key] += 1
    try:
        yield _servers[key]
    finally:
        with _registry:
            _users[key] -= 1
            if not _users[key]:
                _servers.pop(key).close()


def _waited(pid: int) -> float:
    """The seconds for which a process has been ready to run and had no core, where Linux tells."""
    try:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
    except (OSError, ValueError, IndexError):
        return 0.0


class _Stall(TimeoutError):
    pass


class Child:
    """One handler session in a process and folder of its own."""

    def __init__(self, handler: Path, python: Path | None = None) -> None:
        with contextlib.ExitStack() as stack:
            self._server = stack.enter_context(server(handler, python))
            self.folder = Path(tempfile.mkdtemp(dir=self._server.folder))
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self._connection, theirs = socket.socketpair()
            stack.enter_context(self._connection)
            with theirs:
                self._pid: int | None = self._server.fork(theirs)
            stack.callback(self._end)
            wire.send(self._connection, {"folder": str(self.folder), "log": str(self.folder / "log")}, {})
            self._stack = stack.pop_all()

    def call(
        self,
        method: str,
        arrays: Mapping[str, Array] | None = None,
        *,
        timeout: float,
        stalled: Callable[[str, float], bool] | None = None,
        **arguments: Any,
    ) -> tuple[Any, Tensors]:
        """`stalled` can tell a hang sooner, from what the child has printed and the seconds of silence since."""
        if self._pid is None:
            raise ChildError("its process has ended", "crashed")
        try:
            self._connection.settimeout(max(timeout, 0.001))
            wire.send(self._connection, {"method": method, "arguments": arguments}, arrays or {})
            self._await_reply(self._pid, timeout, stalled)
            reply, results = wire.receive(self._connection)
        except TimeoutError as error:
            self._end()
            problem = str(error) if isinstance(error, _Stall) else f"it did not finish within {timeout:.0f} s"
            raise ChildError(problem, "hung") from None
        except (EOFError, OSError):
            status = self._end()
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise ChildError(f"it crashed ({cause})", "crashed", status=status) from None
        except BaseException:
            # After Ctrl-C the reply is still on its way, and would answer the next call.
            self._end()
            raise
        if "error" in reply:
            raise ChildError(reply["error"], "raised", types=reply["types"])
        return reply["result"], results

    def log(self) -> str:
        """All that the child has printed."""
        path = self.folder / "log"
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""

    def close(self) -> None:
        self._stack.close()

    def _await_reply(self, pid: int, seconds: float, stalled: Callable[[str, float], bool] | None) -> None:
        """Time that other programs take from the child does not count, so that a busy machine is no hang."""
        start = now = spoke = time.monotonic() - _waited(pid)
        printed = ""
        with selectors.DefaultSelector() as selector:
            selector.register(self._connection, selectors.EVENT_READ)
            while not selector.select(min(max(start + seconds - now, 0.01), _LOOK_EVERY)):
                if self._pid is None:  # Another thread has closed this child.
                    raise EOFError
                if (now := time.monotonic() - _waited(pid)) >= start + seconds:
                    raise TimeoutError
                if stalled and (text := self.log()) != printed:
                    printed, spoke = text, now
                elif stalled and stalled(printed, now - spoke):
                    raise _Stall(f"it made no progress for {now - spoke:.0f} s")

    def _end(self) -> int:
        pid, self._pid = self._pid, None
        return 0 if pid is None else self._server.end(pid)
