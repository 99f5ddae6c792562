"""A handler that misbehaves on request."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


class Session:
    calls = 0

    def echo(self, arrays, **arguments):
        self.calls += 1
        return {"calls": self.calls, "pids": [os.getpid(), os.getppid()], **arguments}, arrays

    def open(self, arrays):
        return None, {}

    def fail(self, arrays):
        raise ValueError("bad graph")

    def crash(self, arrays):
        ctypes.CDLL(None).printf(b"last words")
        os.kill(os.getpid(), signal.SIGSEGV)

    def talk(self, arrays, words):
        for word in words:
            print(word, flush=True)
            time.sleep(0.1)
        time.sleep(60)

    def hang(self, arrays, report):
        Path("dropped.onnx").touch()
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        Path("pids").write_text(f"{os.getpid()} {os.getppid()} {helper.pid}")
        Path("pids").replace(report)
        time.sleep(60)
