"""Streams RGB frames into an H.264 file through PyAV."""

from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...utils.errors import InputError
from ...utils.system.imports import import_extra

_QUALITY = {"preset": "veryfast", "crf": "18"}
_THREADS = 2  # each holds frames of its own, and drawing is the slower part
_BT601 = 6  # the matrix that PyAV converts with; a player that is not told guesses from the size


class VideoOptions(NamedTuple):
    """A missing side follows from the frames' proportions."""

    width: int | None
    height: int | None
    input_fps: float
    output_fps: float


def import_av() -> Any:
    try:
        return import_extra("av", "recording video", "video")
    except InputError as error:
        raise RuntimeError(str(error)) from error


def check_frame(frame: Any, shape: tuple[int, ...] | None = None) -> None:
    if not isinstance(frame, np.ndarray):
        raise RuntimeError(f"a frame is of type {type(frame).__name__}; render a NumPy array")
    if frame.dtype != np.uint8:
        raise RuntimeError(f"a frame has dtype {frame.dtype}; render uint8 values from 0 to 255")
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or not frame.size:
        raise RuntimeError(f"a frame has shape {frame.shape}; render (height, width, 3) or (height, width, 4)")
    if shape not in (None, frame.shape):
        raise RuntimeError(f"a frame has shape {frame.shape} and the first had {shape}; keep to one size")


class VideoEncoder:
    """Takes frames of one `shape`, and keeps none of them."""

    def __init__(self, path: Path, shape: tuple[int, ...], options: VideoOptions) -> None:
        self._av = import_av()
        self._shape, self._frames, self.closed = shape, 0, False
        scale = options.width / shape[1] if options.width else options.height / shape[0] if options.height else 1
        self.width = options.width or max(round(shape[1] * scale), 1)
        self.height = options.height or max(round(shape[0] * scale), 1)
        self._container = self._av.open(str(path), "w", format="mp4", container_options={"movflags": "faststart"})
        rate = Fraction(options.output_fps).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate, options=_QUALITY)
        codec = self._stream.codec_context
        # 4:2:0 is what every player decodes, and it needs even sides.
        codec.pix_fmt, codec.width, codec.height = "yuv420p", *(x + x % 2 for x in (self.width, self.height))
        codec.colorspace, codec.thread_count = _BT601, _THREADS

    @property
    def version(self) -> str:
        return f"PyAV {self._av.__version__}, libx264"

    def capture_frame(self, frame: Any) -> None:
        """RuntimeError unless `frame` is a uint8 array of the first one's shape. An alpha channel is dropped."""
        check_frame(frame, self._shape)
        pixels = frame[..., :3]
        if pixels.shape[:2] != (self.height, self.width):
            pixels = self._picture(pixels).reformat(self.width, self.height, interpolation="AREA").to_ndarray()
        if self.height % 2 or self.width % 2:
            pixels = np.pad(pixels, [(0, self.height % 2), (0, self.width % 2), (0, 0)], mode="edge")
        picture = self._picture(pixels)
        picture.pts, self._frames = self._frames, self._frames + 1
        self._container.mux(self._stream.encode(picture))

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            with self._container:
                self._container.mux(self._stream.encode())

    def _picture(self, pixels: np.ndarray) -> Any:
        return self._av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
