"""Appending to the datasets of an HDF5 file so that the file is valid between any two writes.

The HDF5 library rewrites its indexes in place and in any order, so a kill can leave a file that does not open. The
library also holds the interpreter lock and copies the data. qmon therefore uses it only to lay out empty datasets, in
the oldest version of the format, which has no checksums. This module adds the chunks and their index, a version 1
B-tree, as the HDF5 File Format Specification describes them. New rows are written past the visible end of each dataset,
and then one small write updates all the lengths.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qmon.model.errors import BadInput
from qmon.results.formats.disk import LARGE_BYTES, PAGE_BYTES, Buffers, DiskFile, as_bytes, split

_UNDEFINED = (1 << 64) - 1
_END_OF_FILE_AT = 40  # in a superblock of version 0
_DATASPACE, _LAYOUT, _CONTINUATION = 0x01, 0x08, 0x10
_LENGTH_AT, _ROOT_AT = 16, 11  # in a dataspace message and a layout message, with their headers
_CHILDREN = 64  # of a full node
_NODE = struct.Struct("<4sBBHQQ")  # signature, type, level, entries used, left and right sibling
_USED_AT, _RIGHT_AT = 6, 16
_SPARE_BYTES = 32 << 10
_SMALL_CHUNK_BYTES = 4 << 10
_NOTES_BYTES = 16 << 10  # a guess at what the lists of gaps and events add with one write


def _address(value: int) -> bytes:
    return value.to_bytes(8, "little")


def _messages(image: bytearray, header_at: int) -> Iterator[tuple[int, int, int]]:
    """The type, offset and size of each message of a version 1 object header. Sizes include the 8-byte prefix."""
    pieces = [(header_at + 16, struct.unpack_from("<I", image, header_at + 8)[0])]
    for at, nbytes in pieces:
        end = at + nbytes
        while at < end:
            kind, size = struct.unpack_from("<HH", image, at)
            if kind == _CONTINUATION:
                pieces.append(struct.unpack_from("<QQ", image, at + 8))
            yield kind, at, 8 + size
            at += 8 + size


@dataclass(frozen=True, slots=True, eq=False)
class Dataset:
    """Where an empty dataset is in the file. Each of its chunks holds whole rows."""

    header_at: int
    rank: int
    row_bytes: int
    chunk_rows: int

    @property
    def chunk_bytes(self) -> int:
        return self.row_bytes * self.chunk_rows

    @property
    def entry_words(self) -> int:
        """Of an entry of its index: the chunk's size, its coordinates, one extra coordinate, and its address."""
        return self.rank + 3

    @property
    def node_bytes(self) -> int:
        return _NODE.size + 8 * (self.entry_words * (_CHILDREN + 1) - 1)


@dataclass(slots=True)
class _Tail:
    """How far a dataset has grown."""

    length_at: int  # in the page
    root_at: int
    rows: int = 0
    next_at: int = 0  # where its next row goes, if the last chunk has room
    nodes: tuple[int, ...] = ()  # the last node at each level of the index, from the leaves up


def _growth(tails: dict[Dataset, _Tail], rows: int) -> int:
    """The most bytes that this many more rows in each dataset add to the file."""
    size = _NOTES_BYTES
    for dataset, tail in tails.items():
        chunks = -(-(rows - -tail.rows % dataset.chunk_rows) // dataset.chunk_rows)
        if chunks > 0:
            padding = PAGE_BYTES if dataset.chunk_bytes >= LARGE_BYTES else 8
            size += chunks * (dataset.chunk_bytes + padding) + (chunks // 32 + 2) * dataset.node_bytes
    return size


class Layout:
    """The library's empty file, rearranged so that the lengths and index addresses of datasets share pages.

    Those of the `together` datasets are in the first page, so they all grow in one write.
    """

    def __init__(self, image: bytes, together: list[Dataset], others: list[Dataset]) -> None:
        self.image = bytearray(image)
        self.spare_at = len(image) + -len(image) % 8
        self.page_at = self.spare_at + _SPARE_BYTES + -(self.spare_at + _SPARE_BYTES) % PAGE_BYTES
        self.image += bytes(self.page_at - len(image))
        self.tails = {one: self._tail(one) for one in together}
        if len(self.image) - self.page_at > PAGE_BYTES:
            raise BadInput("An HDF5 file cannot take this many results. Choose some with --arrays, or write raw bytes.")
        self.tails |= {one: self._tail(one) for one in others}
        self.image[_END_OF_FILE_AT : _END_OF_FILE_AT + 8] = _address(len(self.image))

    def size_with_one_row(self, datasets: list[Dataset]) -> int:
        return len(self.image) + _growth({one: self.tails[one] for one in datasets}, 1)

    def _tail(self, dataset: Dataset) -> _Tail:
        messages = {kind: (at, size) for kind, at, size in _messages(self.image, dataset.header_at)}
        if len(self.image) % PAGE_BYTES + messages[_DATASPACE][1] + messages[_LAYOUT][1] > PAGE_BYTES:
            self.image += bytes(-len(self.image) % PAGE_BYTES)
        length_at = self._move(dataset, *messages[_DATASPACE]) + _LENGTH_AT
        return _Tail(length_at, self._move(dataset, *messages[_LAYOUT]) + _ROOT_AT)

    def _move(self, dataset: Dataset, at: int, size: int) -> int:
        """Moves a message to the pages and leaves a continuation message. Returns the new offset within the pages."""
        image = self.image
        moved_at = len(image)
        image += image[at : at + size]
        image[at : at + size] = struct.pack("<HH4xQQ", _CONTINUATION, size - 8, moved_at, size).ljust(size, b"\0")
        (messages,) = struct.unpack_from("<H", image, dataset.header_at + 2)
        struct.pack_into("<H", image, dataset.header_at + 2, messages + 1)
        return moved_at - self.page_at


class GrowingFile:
    """`add` rows to any datasets, and then `commit` them together. After an OSError, `roll_back`."""

    def __init__(self, file: DiskFile, layout: Layout) -> None:
        self._file = file
        self._page_at = layout.page_at
        self._pages = layout.image[layout.page_at :]
        self._spare_at = layout.spare_at
        self._uses_spare = False
        self._tails = dict(layout.tails)
        self._added: dict[Dataset, _Tail] = {}
        self._links: list[tuple[int, bytes]] = []  # deferred writes that make new space reachable, in a safe order
        self._amendments: list[tuple[int, bytes]] = []
        self._end = self._stated_end = len(layout.image)

    def rows_within(self, nbytes: int, datasets: list[Dataset]) -> int:
        """How many rows can be added to each of these datasets before the file outgrows this size."""
        tails = {one: self._tails[one] for one in datasets}
        return bisect_right(range(1, nbytes), nbytes, key=lambda rows: self._end + _growth(tails, rows))

    def use_spare(self) -> None:
        """Allocate from the space reserved at the start, so that the last gap can be written even on a full disk."""
        self._uses_spare = True

    def _allocate(self, nbytes: int) -> int:
        nbytes += -nbytes % 8  # aligned addresses and counts never cross a page
        if self._uses_spare and self._spare_at + nbytes <= self._page_at:
            self._spare_at += nbytes
            return self._spare_at - nbytes
        self._end += nbytes
        return self._end - nbytes

    def add(self, dataset: Dataset, buffers: Buffers, rows: int) -> None:
        """Call this at most once per dataset between two commits."""
        tail = self._tails[dataset]
        room = -tail.rows % dataset.chunk_rows
        at, nodes, rest = tail.next_at, tail.nodes, rows
        if rows > room:
            if room:
                first, buffers = split(buffers, room * dataset.row_bytes)
                self._file.write_at(at, first)
            rest = rows - room
            chunks = -(-rest // dataset.chunk_rows)
            if dataset.chunk_bytes >= LARGE_BYTES:  # the system writes whole pages fastest
                self._end += -self._end % PAGE_BYTES
            at = self._allocate(chunks * dataset.chunk_bytes)
            # Write the whole chunk now, so that filling it later needs no disk space.
            if dataset.chunk_bytes <= _SMALL_CHUNK_BYTES:
                buffers = [*buffers, np.zeros((-rest % dataset.chunk_rows) * dataset.row_bytes, np.uint8)]
            addresses = range(at, at + chunks * dataset.chunk_bytes, dataset.chunk_bytes)
            last_nodes = list(nodes)
            self._index(dataset, last_nodes, 0, (tail.rows + room) // dataset.chunk_rows, addresses)
            nodes = tuple(last_nodes)
        self._file.write_at(at, buffers)
        self._added[dataset] = _Tail(
            tail.length_at, tail.root_at, tail.rows + rows, at + rest * dataset.row_bytes, nodes
        )

    def amend_last(self, dataset: Dataset, offset: int, word: bytes) -> None:
        """Replaces eight bytes of the last row that has been committed, right after the next commit."""
        self._amendments.append((self._tails[dataset].next_at - dataset.row_bytes + offset, word))

    def _index(self, dataset: Dataset, nodes: list[int], level: int, before: int, children: range) -> None:
        """Adds children to a B-tree level that has `before` entries. Keys depend only on position, so none changes."""
        words = dataset.entry_words
        node_bytes = dataset.node_bytes
        while children:
            used = before % _CHILDREN
            here, children = children[: _CHILDREN - used], children[_CHILDREN - used :]
            entries = np.zeros((len(here) + 1, words), "<u8")  # with the key that ends the last child
            entries[:, 0] = dataset.chunk_bytes
            entries[:, 1] = np.arange(before, before + len(entries)) * (dataset.chunk_rows * _CHILDREN**level)
            entries[:-1, -1] = here
            text = entries.tobytes()[:-8]
            if used:
                self._links.append((nodes[level] + _NODE.size + 8 * words * used, text))
                self._links.append((nodes[level] + _USED_AT, struct.pack("<H", used + len(here))))
            else:
                left, node = nodes[level] if before else _UNDEFINED, self._allocate(node_bytes)
                header = _NODE.pack(b"TREE", 1, level, len(here), left, _UNDEFINED)
                self._file.write_at(node, [as_bytes((header + text).ljust(node_bytes, b"\0"))])
                nodes[level : level + 1] = [node]
                if before:
                    self._links.append((left + _RIGHT_AT, _address(node)))
                    if before == _CHILDREN:  # the root is full, and gets a parent
                        self._index(dataset, nodes, level + 1, 0, range(left, left + 1))
                    self._index(dataset, nodes, level + 1, before // _CHILDREN, range(node, node + 1))
            before += len(here)

    def commit(self) -> None:
        file = self._file
        if self._end > self._stated_end:
            if self._end > file.size:
                file.resize(self._end)
            file.write_at(_END_OF_FILE_AT, [as_bytes(_address(self._end))])
            self._stated_end = self._end
        for at, text in self._links:
            file.write_at(at, [as_bytes(text)])
        pages = self._pages.copy()
        for tail in self._added.values():
            struct.pack_into("<Q", pages, tail.length_at, tail.rows)
            struct.pack_into("<Q", pages, tail.root_at, tail.nodes[-1])
        for at in reversed(range(0, len(pages), PAGE_BYTES)):  # notes come before the rows that they concern
            if (page := pages[at : at + PAGE_BYTES]) != self._pages[at : at + PAGE_BYTES]:
                file.write_at(self._page_at + at, [as_bytes(page)])
        self._pages = pages
        self._tails.update(self._added)
        for at, text in self._amendments:
            file.write_at(at, [as_bytes(text)])
        self._forget()

    def _forget(self) -> None:
        self._added = {}
        self._links = []
        self._amendments = []

    def roll_back(self) -> None:
        self._forget()
        self._end = self._stated_end
        self._file.resize(self._end)
