"""The list of gaps beside a file that cannot hold its own."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from qmon.results.formats.disk import PAGE_BYTES, DiskFile, as_bytes
from qmon.results.formats.rows import Integers, Mark, Notes

_HEADER = b"# qmon gaps, version 1\nkind,first_record,records,byte_offset\n"

Line = tuple[int, bytes]  # with the row that it concerns or precedes


def gap_lines(
    gaps: Integers, notes: Notes, records: Integers, first_row: int, offset_of: Callable[[int], int]
) -> list[Line]:
    """The lines for the gaps and notes among the rows of these records, in order."""
    entries = [(first, "lost", count) for first, count in gaps.tolist()]
    for kind in Mark if notes else ():
        shown = {Mark.RESTARTED: 0, Mark.PADDED: 1, Mark.OUT_OF_RANGE: 1}.get(kind)
        entries += [
            (first, kind.name.lower(), count if shown is None else shown) for first, count in notes.ranges(kind)
        ]
    entries += [(change.record, "changed", 0) for change in notes.changes]
    entries.sort(key=lambda entry: entry[0])
    rows = (first_row + np.searchsorted(records, [entry[0] for entry in entries])).tolist()
    return [
        (row, f"{kind},{first},{count},{offset_of(row)}\n".encode())
        for row, (first, kind, count) in zip(rows, entries, strict=True)
    ]


class GapList:
    """The .gaps.csv file beside a raw file. It is created when first needed. A kill never leaves a partial line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.file = DiskFile(path, "r+") if path.exists() else None

    def begin(self) -> DiskFile:
        if self.file is None:
            self.file = DiskFile(self._path)
        if not self.file.size:
            self.file.append([as_bytes(_HEADER)])
        return self.file

    def add(self, lines: list[bytes]) -> None:
        """A line that crosses a page boundary is written as a comment first, and uncommented once complete."""
        file, text = self.begin(), bytearray()
        before = file.size
        try:
            for line in lines:
                start = file.size + len(text)
                if start % PAGE_BYTES + len(line) <= PAGE_BYTES:
                    text += line
                else:
                    file.append([as_bytes(text + b"#" + line[1:])])
                    file.write_at(start, [as_bytes(line[:1])])
                    text.clear()
            file.append([as_bytes(text)])
        except OSError:
            file.resize(before)
            raise

    def take_back(self, lines: list[bytes]) -> None:
        if self.file is not None and lines:
            self.file.resize(self.file.size - sum(map(len, lines)))

    def close(self) -> None:
        if self.file is not None:
            self.file.close()
            if self.file.size <= len(_HEADER):
                with suppress(PermissionError):  # on Windows, while it is open elsewhere; an empty list is still true
                    self._path.unlink(missing_ok=True)
