"""Undoes a body's Content-Encoding, as forgivingly as a browser and within a limit.

Every downloader and the WARC reader decode here, so one answer gives the same bytes everywhere.
"""

import re
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, cast

import brotli
from isal.igzip_lib import IgzipDecompressor, IsalError

from fetchman2.catalog import load
from fetchman2.errors import DownloadError, Refused

ACCEPTED = "gzip, deflate, br, zstd"
GZIP_MAGIC = b"\x1f\x8b\x08"
MAX_CODINGS = 5
_BLOCK = 64 * 1024  # Input is decoded in blocks of this size, however it arrives.
_PIECE = 512 * 1024  # No step gives much more output than this.
_FREE_FRAMES, _LEAST_FRAME = 10_000, 256  # Millions of tiny frames would stall the worker.
_MAX_REPLAY = 8 * 1024 * 1024
_BINARY = re.compile(rb"[\0-\x08\x0e-\x1a]")
_ZSTD_MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")


class BadCoding(DownloadError):
    """The body is not what its Content-Encoding says, or is damaged or cut short."""


class CutShort(BadCoding):
    pass


def size_refusal(limit: int) -> Refused:
    return Refused("max_size", f"The body is larger than max_size ({limit} bytes)")


class _Frames:
    """Compressed frames, one after another. Whatever follows the last is passed over."""

    error: type[Exception]

    def __init__(self) -> None:
        self._frame: Any = None
        self._ended = 0  # How many frames.
        self._given = 0
        self._pending = b""  # The start of the next frame's header.
        self._is_over = False

    def _header_length(self, data: bytes) -> int | None:
        """None if no frame begins here; more than there is if that cannot be told yet."""
        raise NotImplementedError

    def _decompressor(self) -> Any:
        raise NotImplementedError

    @property
    def is_whole(self) -> bool:
        return self._ended > 0 and self._frame is None

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data and not self._is_over:
            if self._frame is None:
                data, self._pending = self._pending + data, b""
                length = self._header_length(data)
                if length is None or length > 2 * _BLOCK:
                    self._is_over = True
                    if not self._ended:
                        raise self.error("it does not begin as such a body does")
                    return
                if length > len(data):
                    self._pending = data
                    return
                self._frame, data = self._decompressor(), data[length:]
            frame = self._frame
            piece = frame.decompress(data, _PIECE)
            self._given += len(piece)
            if self._ended > _FREE_FRAMES + self._given // _LEAST_FRAME:
                raise self.error("it has too many tiny parts")
            yield piece
            while not frame.eof and (len(piece) == _PIECE or not frame.needs_input):
                yield (piece := frame.decompress(b"", _PIECE))
            if not frame.eof:
                return
            self._frame, self._ended, data = None, self._ended + 1, frame.unused_data


class _Deflate(_Frames):
    """With zlib's header or without. Like browsers, it reads no checksum: servers botch them."""

    error = cast(type[Exception], IsalError)  # Its stubs are wrong.
    _tail = b""

    def _header_length(self, data: bytes) -> int | None:
        if self._ended:
            return None
        return 2 if data[0] & 0x8F == 8 and int.from_bytes(data[:2]) % 31 == 0 else 0

    def _decompressor(self) -> Any:
        return IgzipDecompressor()

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._tail = (self._tail + data[-4:])[-4:]
        return super().feed(data)

    @property
    def is_whole(self) -> bool:
        """Some servers flush their compressor at the end and never close it."""
        return super().is_whole or self._tail == b"\0\0\xff\xff"


class _Gzip(_Deflate):
    def _header_length(self, data: bytes) -> int | None:
        start = 8 if self._ended else 0  # After the checksum of the member before.
        if not GZIP_MAGIC.startswith(data[start : start + 3]):
            return None
        end, flags = start + 10, int.from_bytes(data[start + 3 : start + 4])
        if flags & 4:  # Extra fields.
            end += 2 + int.from_bytes(data[end : end + 2], "little")
        for text in (8, 16):  # A name and a comment, each ended by NUL.
            if flags & text:
                end = data.find(0, end) + 1 or len(data) + 1
        return end + (flags & 2)  # The header's own checksum takes two bytes.


class _Zstd(_Frames):
    def __init__(self) -> None:
        super().__init__()
        self._zstd = load("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
        self.error = self._zstd.ZstdError

    def _header_length(self, data: bytes) -> int | None:
        if len(data) < 4:
            return 4
        return 0 if _ZSTD_MAGIC.match(data) else None

    def _decompressor(self) -> Any:
        return self._zstd.ZstdDecompressor()


class _Brotli:
    """The library takes bytes after the stream for damage, and does not say where they begin."""

    error: type[Exception] = brotli.error

    def __init__(self) -> None:
        self._decompressor = brotli.Decompressor()
        self._blocks: list[bytes] = []
        self._given = 0

    @property
    def is_whole(self) -> bool:
        return bool(self._decompressor.is_finished())

    def feed(self, data: bytes) -> Iterator[bytes]:
        can_replay = len(self._blocks) * _BLOCK < _MAX_REPLAY
        try:
            for piece in self._pieces(data):
                self._given += len(piece)
                yield piece
        except brotli.error:
            if not can_replay:
                raise
            yield from self._replay(data)
        if can_replay:
            self._blocks.append(data)

    def _replay(self, last: bytes) -> Iterator[bytes]:
        """From the start again, and through the last block byte by byte, to stop at the end."""
        self._decompressor, skip = brotli.Decompressor(), self._given
        for data in (*self._blocks, *(last[at : at + 1] for at in range(len(last)))):
            for piece in self._pieces(data):
                yield piece[skip:]
                skip = max(skip - len(piece), 0)

    def _pieces(self, data: bytes) -> Iterator[bytes]:
        decompressor = self._decompressor
        while not decompressor.is_finished():
            if not (piece := decompressor.process(data, output_buffer_limit=_PIECE)):
                return
            yield piece
            data = b""


_Stream = _Frames | _Brotli
_STREAMS: dict[str, type[_Stream]] = {
    "gzip": _Gzip, "x-gzip": _Gzip, "deflate": _Deflate, "br": _Brotli, "zstd": _Zstd,
}  # fmt: skip


@lru_cache(maxsize=64)
def codings_of(content_encoding: str) -> tuple[str, ...]:
    """In the order in which they were applied. Others, such as "identity" or "UTF-8", are none."""
    names = (name.strip().lower() for name in content_encoding.split(","))
    return tuple(name for name in names if name in _STREAMS)


class Decoder:
    """Undoes the last of `codings`, and hands on to the decoder of the others or else to `keep`.

    `keeps_gzip` is for a .gz file, which servers often label as gzip-encoded. It is then unpacked
    only if another gzip file is inside.
    """

    def __init__(
        self,
        codings: tuple[str, ...],
        keep: Callable[[bytes], object],
        limit: int,
        keeps_gzip: bool = False,
    ) -> None:
        if len(codings) > MAX_CODINGS:
            raise BadCoding(f"The body has more than {MAX_CODINGS} codings", permanent=True)
        self._name, self._limit, self._size = codings[-1], limit, 0
        self._inner = Decoder(codings[:-1], keep, limit, keeps_gzip) if codings[1:] else None
        self._keep = self._inner.write if self._inner else keep
        self._keeps_gzip = keeps_gzip and not self._inner
        self._stream: _Stream | None = None  # None also if the body is to be kept as it is.
        self._has_begun = False
        self._pending = b""

    def write(self, chunk: bytes) -> None:
        data = self._pending + chunk
        whole_blocks = len(data) - len(data) % _BLOCK
        self._pending = data[whole_blocks:]
        for at in range(0, whole_blocks, _BLOCK):
            self._decode(data[at : at + _BLOCK])

    def finish(self) -> None:
        """Raises BadCoding if the body is not whole, after it has handed on all that it could."""
        try:
            if self._pending:
                self._decode(self._pending)
        finally:
            if self._inner:
                self._inner.finish()
        if self._stream and not self._stream.is_whole:
            raise CutShort(f"The {self._name} body is cut short")

    def _decode(self, block: bytes) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._stream = None if self._is_to_be_kept(block) else _STREAMS[self._name]()
        if (stream := self._stream) is None:
            return self._hand_on(block)
        try:
            for piece in stream.feed(block):
                self._hand_on(piece)
        except stream.error as error:
            raise BadCoding(f"The {self._name} body is damaged: {error}") from None

    def _hand_on(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size > self._limit:
            raise size_refusal(self._limit)
        self._keep(piece)

    def _is_to_be_kept(self, first: bytes) -> bool:
        """Besides a .gz file, plain text that is wrongly labelled."""
        is_gz_file = self._keeps_gzip and first.startswith(GZIP_MAGIC)
        if _BINARY.search(first, 0, 1024) and not is_gz_file:
            return False
        trial = _STREAMS[self._name]()
        try:
            pieces = trial.feed(first)
            start = next(pieces, b"")
            if is_gz_file:
                return not start.startswith(GZIP_MAGIC)
            if len(start) >= _PIECE or any(len(piece) >= _PIECE for piece in pieces):
                return False
        except trial.error:
            return True
        return len(first) < _BLOCK and not trial.is_whole
