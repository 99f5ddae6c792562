"""Reads images, folders and video as one stream of frames, and writes drawn frames back."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from npuport.errors import InputError, require
from npuport.files import write_atomically
from npuport.tasks import pictures
from npuport.tasks.live import is_live, name_of, read_newest

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm")
# FFmpeg's other readers include playlists, which open further files and addresses.
_FORMATS = "avi,matroska,mov,mpeg,mpegts"
_TICK = Fraction(1, 1000)


@dataclass(frozen=True)
class Frame:
    """An image, or one frame of a video."""

    file: Path
    image: Image.Image
    """It is upright and in RGB."""
    index: int | None = None
    """None for a still image."""
    seconds: float | None = None


def frames(path: str | Path) -> Iterator[Frame]:
    """Read an image, a video, a folder of them, or a camera, frame by frame.

    Args:
        path: A file or folder, a camera such as /dev/video0, or an rtsp:// address. A live source gives its newest
            frame, and drops those that the caller was too slow for.

    Returns:
        An iterator of frames, each with its `image`, and for video its `index` and `seconds`.

    Raises:
        InputError: The source cannot be read.
        MissingError: Video needs the extra `vision`.
    """
    if is_live(path):
        for index, frame in read_newest(str(path)):
            yield Frame(Path(name_of(path)), frame.to_image(), index, frame.time)
        return
    for file in files_in(Path(path)):
        if file.suffix.lower() in VIDEO_SUFFIXES:
            yield from _video(file)
        else:
            yield Frame(file, pictures.read(file))


def files_in(path: Path) -> list[Path]:
    try:
        if not path.is_dir():
            return [path]
        entries = sorted(each for each in path.iterdir() if not each.name.startswith(".") and not each.is_dir())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if files := [each for each in entries if each.suffix.lower() in (*pictures.SUFFIXES, *VIDEO_SUFFIXES)]:
        return files
    raise InputError(f"{path} has no images or video. Subfolders are not searched.")


def _video(path: Path) -> Iterator[Frame]:
    av, index = require("av", "vision"), -1
    try:
        with path.open("rb") as file, av.open(file, options={"format_whitelist": _FORMATS}) as container:
            start = None
            for index, frame in enumerate(container.decode(video=0) if container.streams.video else ()):
                start = frame.time if start is None else start
                seconds = None if frame.time is None else round(frame.time - start, 6)
                # A phone stores its frames as the sensor lies, with the angle that turns them upright.
                yield Frame(path, frame.to_image().rotate(frame.rotation, expand=True), index, seconds)
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} as video, after {index + 1} frames: {cause}.") from error
    if index < 0:
        raise InputError(f"{path} has no video frames.")


class Film:
    """An MP4 file in the making, whose frames keep their times. It gets its name on `close`, if no write has failed."""

    def __init__(self, path: Path) -> None:
        self._av, self._path = require("av", "vision"), path
        self._container: Any = None
        self._stack = contextlib.ExitStack()
        self._tick = -1

    def add(self, image: Image.Image, seconds: float | None) -> None:
        with self._explained():
            if self._container is None:
                draft = self._stack.enter_context(write_atomically(self._path))
                self._container = self._stack.enter_context(self._av.open(str(draft), "w", format="mp4"))
                self._stream = self._container.add_stream("h264", options={"preset": "veryfast"})
                self._stream.width, self._stream.height = (side + side % 2 for side in image.size)
                self._stream.codec_context.time_base = _TICK
            frame = self._av.VideoFrame.from_image(image)
            self._tick = self._tick + 40 if seconds is None else max(round(seconds / _TICK), self._tick + 1)
            frame.pts, frame.time_base = self._tick, _TICK
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        if self._container is not None:
            with self._explained():
                self._container.mux(self._stream.encode())
                self._stack.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (self._av.FFmpegError, OSError) as error:
            self._container, failure = None, InputError(f"Cannot write {self._path}: {error.strerror}.")
            with contextlib.suppress(self._av.FFmpegError, InputError):  # Closing may fail in the same way.
                self._stack.__exit__(InputError, failure, None)  # This drops the draft.
            raise failure from error
