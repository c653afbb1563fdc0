"""Finds the samples in a WAV file. libsndfile does not report their offset, and trusts out-of-date lengths."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

_NAME = re.compile(rb"[A-Za-z0-9_][\x20-\x7e]{3}")
_TAGS = (b"LIST", b"list", b"id3 ", b"ID3 ", b"cue ", b"iXML", b"bext", b"JUNK", b"kiwi", b"data")
_KEPT = (b"fmt ", b"ds64", b"auxi", b"rcvr")
_MAX_KEPT_BYTES = 1 << 16


@dataclass(slots=True)
class WavLayout:
    order: Literal["little", "big"]
    chunks: dict[bytes, bytes] = field(default_factory=dict)
    data: list[tuple[int, int]] = field(default_factory=list)  # position and length; a KiwiSDR writes many
    state: Literal["whole", "cut short", "no length", "out of date"] = "whole"

    @property
    def block_bytes(self) -> int:
        return int.from_bytes(self.chunks.get(b"fmt ", b"")[12:14], self.order)

    @property
    def is_tuned(self) -> bool:
        return bool(self.chunks.keys() & {b"auxi", b"rcvr"})

    @property
    def centre_frequency(self) -> float | None:
        """It begins Perseus's `rcvr` chunk. In `auxi`, SDR Console writes XML, and others two dates before it."""
        if b"rcvr" in self.chunks:
            return float(int.from_bytes(self.chunks[b"rcvr"][:4], "little")) or None
        auxi = self.chunks.get(b"auxi", b"")
        if b"<?xml" in (text := auxi.replace(b"\0", b"")):
            match = re.search(rb'RadioCenterFreq="(\d{1,15})"', text)
            return float(match[1]) if match else None
        return float(int.from_bytes(auxi[32:36], "little")) or None


class _Walker:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size
        magic = file.read(4)
        self._wave64 = magic == b"riff"
        self._header = struct.Struct("<4s12xQ" if self._wave64 else ">4sI" if magic == b"RIFX" else "<4sI")
        self._alignment = 8 if self._wave64 else 2
        self._layout = WavLayout("big" if magic == b"RIFX" else "little")

    def _read(self, position: int, count: int) -> bytes:
        self._file.seek(min(position, self._size))
        return self._file.read(count)

    def _chunks(self, end: int) -> Iterator[tuple[bytes, int, int]]:
        """The name, position and length of each chunk after the offset `end`."""
        while True:
            # Some writers leave out the padding after a chunk of odd length.
            at = end if end % 2 and _NAME.fullmatch(self._read(end, 4)) else end + -end % self._alignment
            header = self._read(at, self._header.size)
            if len(header) < self._header.size or not _NAME.match(header):
                return
            name, length = self._header.unpack(header)
            length = max(0, length - self._header.size) if self._wave64 else length
            yield name, at + self._header.size, length
            end = at + self._header.size + length

    def _only_chunks_follow(self, end: int) -> bool:
        for name, start, length in self._chunks(end):
            if start + length > self._size and name not in _TAGS:
                return False
            if name in _TAGS:
                return True
            end = start + length
        is_tag = self._read(end, 4) in (b"ID3\3", b"ID3\4") or (self._size - end, self._read(end, 3)) == (128, b"TAG")
        return is_tag or self._size - end < self._header.size

    def _note(self, name: bytes, start: int, length: int) -> None:
        if name in _KEPT:
            self._layout.chunks[name] = self._read(start, min(length, _MAX_KEPT_BYTES))

    def _true_length(self, start: int, declared: int) -> int:
        layout, held = self._layout, self._size - start
        if b"ds64" in layout.chunks and declared == 0xFFFFFFFF:
            declared = int.from_bytes(layout.chunks[b"ds64"][8:16], "little")
        for length in range(declared, held + 1, 1 << 32):  # a length of 32 bits wraps round
            if self._only_chunks_follow(start + length):
                layout.state = "whole" if length == declared else "out of date"
                return length
        if declared in (0, 0xFFFFFFFF) or 0x7FFF0000 <= declared <= 0x80000000:  # sox and arecord write about 2 GiB
            layout.state = "no length"
        else:
            layout.state = "cut short" if declared > held else "out of date"
        return held

    def walk(self) -> WavLayout:
        layout = self._layout
        for name, start, length in self._chunks(40 if self._wave64 else 12):
            if name == b"data":
                layout.data.append((start, self._true_length(start, length)))
                break
            self._note(name, start, length)
        for name, start, length in self._chunks(sum(layout.data[0])) if layout.data else ():
            if name == b"data":
                layout.data.append((start, min(length, self._size - start)))
                layout.state = "cut short" if start + length > self._size else layout.state
            self._note(name, start, length)
        return layout


def read_layout(path: Path) -> WavLayout:
    with path.open("rb") as file:
        return _Walker(file, path.stat().st_size).walk()
