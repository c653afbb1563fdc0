"""The formats that hold one array after a header: raw bytes, NumPy's file and a TIFF stack."""

import io
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from qmon.model.results.columns import Columns, image_shape, row_bytes
from qmon.results.formats.disk import PAGE_BYTES, Buffers, DiskFile, as_bytes, create_whole
from qmon.results.formats.rows import Rows, joined

_SHORT, _LONG, _ASCII = 3, 4, 2  # TIFF's types
_STRIP_OFFSET = 273
_SAMPLE_FORMATS = {"u": 1, "i": 2, "f": 3}
_DESCRIPTION_AT = 512
_TIFF_LIMIT = 1 << 32


class RawData:
    """Rows one after another. `append` adds some, and `publish` makes a header count them.

    A header is within the first page and counts only complete rows, so a kill leaves a valid file.
    """

    lists_gaps = True  # whether it needs a list of gaps beside it

    def __init__(self, path: Path, columns: Columns, is_new: bool = True) -> None:
        self._columns = columns
        self._row_bytes = row_bytes(columns)
        header = self._header(0)
        self._header_bytes = len(header)
        if is_new and header:
            create_whole(path, header)
        self.disk = DiskFile(path, "w" if is_new and not header else "r+")

    def _header(self, rows: int) -> bytes:
        return b""

    def offset_of(self, row: int) -> int:
        return self._header_bytes + row * self._row_bytes

    def rows_within(self, nbytes: int) -> int:
        return (nbytes - self.disk.size) // self._row_bytes

    def append(self, rows: Rows) -> None:
        self.disk.append(self._side_by_side(rows))

    def _side_by_side(self, rows: Rows) -> Buffers:
        if len(rows.columns) == 1:
            return rows.columns[0]
        if len(rows) == 1:
            return [buffer for column in rows.columns for buffer in column]
        sizes = [column.array.nbytes for column in self._columns]
        return [np.hstack([joined(one, "u1", (size,)) for one, size in zip(rows.columns, sizes, strict=True)])]

    def publish(self, rows: int) -> None:
        if self._header_bytes:
            self.disk.write_at(0, [as_bytes(self._header(rows))])

    def cut_back(self, rows: int, end: int) -> None:
        """Removes whatever follows the first `rows` rows, which are those of the records before `end`."""
        self.disk.resize(self.offset_of(rows))

    def close(self, rows: int) -> None:
        self.disk.close()


class NpyData(RawData):
    def _header(self, rows: int) -> bytes:
        """NumPy pads its header so that the first axis can grow."""
        array = self._columns[0].array
        about = {"descr": np.dtype(array.dtype).str, "fortran_order": False, "shape": (rows, *array.shape)}
        npy.write_array_header_1_0(header := io.BytesIO(), about)
        return header.getvalue()


class TiffData(RawData):
    """A stack as ImageJ lays it out: one directory that counts the images, the images, and the other directories.

    ImageJ and tifffile need only the first directory, so that is enough after a kill, and beyond TIFF's 4 GiB. tifffile
    cannot write this format here, since its files are valid only once they are closed.
    """

    def _directory(self, description_bytes: int) -> tuple[bytes, int]:
        """A directory with no successor, and where the offset of its image is within it."""
        array = self._columns[0].array
        dtype = np.dtype(array.dtype)
        height, width = image_shape(array)
        tags = [
            (256, _LONG, 1, width),
            (257, _LONG, 1, height),
            (258, _SHORT, 1, 8 * dtype.itemsize),
            (259, _SHORT, 1, 1),  # no compression
            (262, _SHORT, 1, 1),  # zero is black
            *([(270, _ASCII, description_bytes, _DESCRIPTION_AT)] if description_bytes else []),
            (_STRIP_OFFSET, _LONG, 1, PAGE_BYTES),
            (277, _SHORT, 1, 1),  # samples in a pixel
            (278, _LONG, 1, height),  # rows in the strip
            (279, _LONG, 1, array.nbytes),
            (339, _SHORT, 1, _SAMPLE_FORMATS[dtype.kind]),
        ]
        entries = b"".join(struct.pack("<HHII", *tag) for tag in tags)
        offset_at = 2 + 12 * [tag[0] for tag in tags].index(_STRIP_OFFSET) + 8
        return struct.pack("<H", len(tags)) + entries + bytes(4), offset_at

    def _header(self, rows: int, following_at: int = 0) -> bytes:
        if not rows:
            return b"II*\0".ljust(PAGE_BYTES, b"\0")
        description = f"ImageJ=1.11a\nimages={rows}\nframes={rows}\n\0".encode()
        directory = self._directory(len(description))[0][:-4] + struct.pack("<I", following_at)
        start = b"II*\0" + struct.pack("<I", 8) + directory
        return (start.ljust(_DESCRIPTION_AT, b"\0") + description).ljust(PAGE_BYTES, b"\0")

    def rows_within(self, nbytes: int) -> int:
        each = self._row_bytes + len(self._directory(0)[0])
        return (nbytes - PAGE_BYTES - 1) // each - (self.disk.size - PAGE_BYTES) // self._row_bytes

    def _add_directories(self, rows: int) -> None:
        directory, offset_at = self._directory(0)
        first_at = self.offset_of(rows) + self.offset_of(rows) % 2
        if rows < 2 or first_at + rows * len(directory) >= _TIFF_LIMIT:
            return
        images = np.arange(1, rows)
        directories = np.tile(as_bytes(directory), (len(images), 1))
        directories[:, offset_at : offset_at + 4].view("<u4")[:, 0] = PAGE_BYTES + images * self._row_bytes
        directories[:-1, -4:].view("<u4")[:, 0] = first_at + images[:-1] * len(directory)
        self.disk.write_at(first_at, [directories])
        self.disk.sync()
        self.disk.write_at(0, [as_bytes(self._header(rows, first_at))])

    def close(self, rows: int) -> None:
        with suppress(OSError):  # on a full disk, the stack is still whole without them
            self._add_directories(rows)
        super().close(rows)
