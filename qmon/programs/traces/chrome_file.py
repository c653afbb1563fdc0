"""The events of a Chrome trace file, which may be gzipped, cut short or still growing."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import msgspec

from qmon.model.errors import BadInput
from qmon.model.units import format_bytes

MAX_BYTES = 1 << 30  # of JSON, when the file is opened
_CHUNK_BYTES = 1 << 18
_GZIP = b"\x1f\x8b"
# cliloader writes the bracket and then one event per line, so its files can be read while they grow.
_LINE_FORM = re.compile(rb"\s*\[[ \t\r]*(?:\n\s*(?:\{[^\n]*\},?[ \t\r]*\n|\{[^\n]*\Z|\Z)|\Z)")
_NOT_FINITE = re.compile(rb'": ?(-?(?:inf|nan|Infinity|NaN))\s*[,}]')
# PyTorch writes the names of Python's files and functions as they are, with bare backslashes and control characters.
_BACKSLASH = re.compile(rb'\\(["\\/bfnrt]|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|u[dD][89abAB]..\\u[dD]...)?')
_NO_CONTROLS = bytes.maketrans(bytes(range(32)), b" " * 32)
_WANTED = "qmon opens its own recordings, and Chrome traces from cliloader or the PyTorch profiler."


class Document(msgspec.Struct, rename="camel"):
    trace_events: list[msgspec.Raw]
    device_properties: list[dict[str, Any]] = []
    base_time_nanoseconds: int = 0
    other_data: dict[str, msgspec.Raw] = {}


class TraceFile:
    """Splits a trace file into undecoded events: `present` gives those written so far, and `more` later ones."""

    def __init__(self, path: Path) -> None:
        self.path, self.document = path, Document([])
        self.ended = False  # the trace is complete
        self._offset, self._rest = 0, b""
        with self._opened() as file:
            self._head = file.read(_CHUNK_BYTES)
            self._zipped = isinstance(file, gzip.GzipFile)
        start = self._head.removeprefix(codecs.BOM_UTF8)
        if not start.strip():
            raise BadInput(f"{path} is empty. If its program has only just started, try again in a moment.")
        if not start.lstrip().startswith((b"[", b"{")):
            raise BadInput(f"{path} is not a trace in UTF-8 JSON. {_WANTED}")
        self._by_line = bool(_LINE_FORM.match(start))
        if self._by_line:
            self._offset = self._head.index(b"[") + 1
        self._head = self._head[:512]  # identifies the trace by cliloader's process id and start time

    @contextmanager
    def _opened(self) -> Iterator[BufferedIOBase]:
        """The file is not kept open, so that its writer can replace it on Windows too."""
        try:
            if self.path.exists() and not self.path.is_file():
                raise BadInput(f"{self.path} is not a plain file. Name a trace file.")
            with self.path.open("rb") as file:
                yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
        except (gzip.BadGzipFile, zlib.error, EOFError):
            raise BadInput(f"{self.path} is a damaged or unfinished gzip file. Copy or compress it again.") from None
        except OSError as error:
            raise BadInput(f"Cannot read {self.path}: {error.strerror}. Check the path.") from None

    def present(self) -> Iterator[bytes | msgspec.Raw]:
        """Each event that is in the file now."""
        with self._opened() as file:
            # Seeking unzips without keeping anything, and stops at the end.
            if (size := file.seek(MAX_BYTES + 1) if self._zipped else self.path.stat().st_size) > MAX_BYTES:
                raise BadInput(
                    f"{self.path} holds more than the limit of {format_bytes(MAX_BYTES)} of JSON. Trace a shorter time."
                )
            file.seek(self._offset)
            if not self._by_line:
                yield from self._whole(file)
                return
            while self._offset < size and (chunk := file.read(_CHUNK_BYTES)):
                yield from self._lines(chunk)
        if self._zipped:
            yield from self._lines(b"\n")
            self.ended = True

    def more(self) -> list[bytes] | None:
        """Some of the events that have been appended since, or None if the file has not grown."""
        with self._opened() as file:
            if file.read(len(self._head)) != self._head or self.path.stat().st_size < self._offset:
                raise BadInput(f"{self.path} was replaced by another trace. Open it again.")
            file.seek(self._offset)
            return self._lines(chunk) if (chunk := file.read(_CHUNK_BYTES)) else None

    def _lines(self, chunk: bytes) -> list[bytes]:
        self._offset += len(chunk)
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        if len(self._rest) > 64 * _CHUNK_BYTES:
            raise BadInput(f"{self.path} has a line of more than {format_bytes(64 * _CHUNK_BYTES)}. {_WANTED}")
        if self._rest.strip() == b"]" or self._rest.rstrip().endswith((b"}]", b"}},")):
            lines, self._rest = [*lines, self._rest], b""
        events = [line.strip(b" \t\r,") for line in lines]
        if last := next((event for event in reversed(events) if event), None):
            self.ended = last.endswith(b"]")
        return [event for one in events if (event := one.removesuffix(b"]"))]

    def _whole(self, file: BufferedIOBase) -> list[msgspec.Raw]:
        text = bytearray()
        while chunk := file.read(_CHUNK_BYTES):
            chunk = chunk.translate(_NO_CONTROLS)
            text += chunk if text else chunk.removeprefix(codecs.BOM_UTF8).lstrip()
        if b"\\" in text:
            text = bytearray(_BACKSLASH.sub(lambda found: found[0] if found[1] else b"\\\\", text))
        # Such as the bandwidth of a zero-length copy; JSON cannot express these.
        for found in list(_NOT_FINITE.finditer(text)):
            text[found.start(1) : found.end(1)] = b'""'.ljust(len(found[1]))
        try:
            if text.startswith(b"["):  # the format lets an array end without its bracket
                while text[-1] in b" \t\r\n,]":
                    text.pop()
                text += b"]"
                events = msgspec.json.decode(text, type=list[msgspec.Raw])
            else:
                self.document = msgspec.json.decode(text, type=Document)
                events, self.document.trace_events = self.document.trace_events, []
        except msgspec.ValidationError as error:
            raise BadInput(f"{self.path} is JSON, but not a Chrome trace ({error}). {_WANTED}") from None
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{self.path} is damaged or unfinished ({error}). Export the trace again.") from None
        self.ended = True
        return events
