"""Lets one part of a pipeline work while the next is busy."""

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")


class Ahead(Generic[Item]):
    """The items, made in another thread at most `count` before they are asked for."""

    def __init__(self, items: Iterable[Item], count: int) -> None:
        self._items, self._count = items, count
        self._ready: queue.SimpleQueue[tuple[bool, Any]] = queue.SimpleQueue()

    def end(self) -> None:
        """Stop after the items that have been made so far. A signal handler may call this."""
        self._ready.put((False, None))

    def __iter__(self) -> Iterator[Item]:
        room, dropped = threading.Semaphore(self._count - 1), threading.Event()

        def work() -> None:
            try:
                for item in self._items:
                    self._ready.put((True, item))
                    room.acquire()
                    if dropped.is_set():
                        break
                self.end()
            except BaseException as error:
                self._ready.put((False, error))

        # A daemon, because nothing can interrupt a read from a microphone that has stalled.
        threading.Thread(target=work, daemon=True).start()
        try:
            while (entry := self._ready.get())[0]:
                room.release()
                yield entry[1]
            if entry[1]:
                raise entry[1]
        finally:
            dropped.set()
            room.release()
