"""The streams that every command prints to. Names from files, models and devices must not steer the terminal."""

import contextlib
import errno
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from npuport.errors import MissingError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# Control codes apart from tab and newline, the codes that turn text backwards, and bytes of a name that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class EscapingStream:
    """A text stream that spells such characters out, as in `\\x1b`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(_UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class StandardOutput(EscapingStream):
    def write(self, text: str) -> int:
        with self._explained():
            return super().write(text)

    def flush(self) -> None:
        with self._explained():
            self._stream.flush()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # What is still in the buffer must not fail once more when Python exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if error.errno == errno.EPIPE:  # The reader has had enough, as `head` does.
                sys.exit(1)
            raise MissingError(f"Cannot write to standard output: {error.strerror}.") from None


def show_error(message: object) -> None:
    print(f"error: {message}", file=EscapingStream(sys.stderr))
