"""Live audio on standard input. It cannot be heard again, so whatever ends it must keep the text so far."""

import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from npuport.errors import NpuportError

if TYPE_CHECKING:
    from npuport.tasks.speech import Segment

# Reads from a microphone that may wait while the model is busy; a full pipe would drop audio.
BACKLOG = 2048
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Microphone:
    """Inside its `with` block, Ctrl-C and SIGTERM end the audio. The block's end then raises what has ended it."""

    def __init__(self) -> None:
        from npuport.tasks.sound import raw_pieces
        from npuport.tasks.speech.ahead import Ahead

        # Unbuffered, so that samples are passed on as they arrive.
        self.audio = Ahead(raw_pieces(sys.stdin.buffer.raw), BACKLOG)  # type: ignore[union-attr]
        self._ending: BaseException | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "Microphone":
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._end) for number in _SIGNALS}
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._ending and not failure:
            raise self._ending

    def salvage(self, segments: "Iterable[Segment]") -> "Iterator[Segment]":
        """The segments up to an error or a second Ctrl-C. With none before it, there is nothing to keep."""
        heard = False
        try:
            for segment in segments:
                heard |= segment.final
                yield segment
        except (NpuportError, KeyboardInterrupt) as error:
            if not heard:
                raise
            self._ending = error

    def _end(self, number: int, _: object) -> None:
        if self._ending:
            raise KeyboardInterrupt
        self._ending = SystemExit(128 + number)
        self.audio.end()
