"""The files of one save, each whole in itself. All of this runs on the writing thread."""

import errno
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from qmon.model.results.columns import Columns, row_bytes
from qmon.model.results.file_names import format_of, is_about, numbered
from qmon.model.results.saving import SaveOptions
from qmon.model.results.spans import Span
from qmon.results.formats.disk import Unsynced, Vanished, sync_folder
from qmon.results.formats.file import ResultFile
from qmon.results.formats.rows import Notes, Rows
from qmon.results.origin import Origin
from qmon.results.saving.flusher import Flusher
from qmon.results.saving.space import DiskFull, DiskSpace
from qmon.results.saving.target import Blank, check_kind, claim_all, earlier_series, is_stream, paths_for, reserved
from qmon.storage.files import DISK_FULL, write_refusal
from qmon.storage.inputs import files_read, refuse_inputs

BOOKKEEPING_BYTES = 16  # of each row: its number and its time
_ROUNDING_S = 2e-9


@dataclass(frozen=True, slots=True)
class Destination:
    path: Path
    options: SaveOptions
    split: Span
    force: bool
    is_output: bool  # the run has locked the file already, and it starts at record 0
    source_files: tuple[Path, ...]
    wall_time_s: Callable[[], float]  # of the run's start


def _arrays(columns: Columns) -> list[object]:
    return [column.array for column in columns]


class Series:
    """Begins the next file when the current one is full, or when the arrays change. Methods may raise OSError."""

    def __init__(self, destination: Destination, losses: Callable[[], Mapping[str, int]]) -> None:
        self.names: list[str] = []  # the first file, and the latest
        self.files = 0
        self.rows = 0  # in all files
        self.saved_bytes = 0
        self.next_record = 0  # the files account for every record before it
        self.space: DiskSpace | None = None
        self.is_abandoned = False
        self._to = destination
        self._losses = losses
        self._file: ResultFile | None = None
        self._number = 0
        self._ends_s: float | None = None  # the current file, if the split is by time
        self._replaced: list[Path] = []
        self._locks = ExitStack()
        self._file_locks = ExitStack()

    @property
    def path(self) -> Path:
        return Path(self.names[-1]) if self.names else self._to.path

    def open(self, origin: Origin, columns: Columns) -> None:
        """Raises QmonError if the files cannot be had. What is there stays until `begin`."""
        to = self._to
        self._wall_time_s = to.wall_time_s()
        self._blank = self._new_blank(origin, columns)
        with_sigmf = self._blank.with_sigmf
        check_kind(to.path, bool(to.split))
        self._blank.check_split(to.split)
        paths = paths_for(to.path, with_sigmf)
        locked = paths_for(to.path) if to.is_output else []
        self._replaced = earlier_series(to.path, bool(to.split), with_sigmf)
        setup = origin.setup
        refuse_inputs([*paths, *self._replaced], files_read(setup.settings, to.source_files, setup.plan))
        with ExitStack() as on_failure:
            on_failure.callback(self._locks.close)
            claim_all([one for one in self._replaced if one not in paths], to.force)
            claim_all(locked, to.force, own_lock=True)  # a file may have appeared while the run waited for its source
            self._locks.enter_context(reserved([one for one in paths if one not in locked], to.force))
            self._flusher = Flusher()
            self._locks.callback(self._flusher.close)
            try:
                self.space = None if is_stream(to.path) else DiskSpace(to.path)
                # Lazily, since looking at a Windows pipe would use up its connection.
                holds_data = (one.is_file() and one.stat().st_size for one in paths if not is_about(one))
                if self.space is None or not (self._replaced or any(holds_data)):
                    self.begin()
            except OSError as error:
                raise write_refusal(to.path, error) from None
            on_failure.pop_all()

    def _new_blank(self, origin: Origin, columns: Columns) -> Blank:
        to = self._to
        return Blank(format_of(to.path.absolute()), origin, columns, to.options, self._wall_time_s)

    def begin(self) -> None:
        """There is a result, so the first file may replace an older one."""
        if not self.files:
            for path in self._replaced:
                path.unlink(missing_ok=True)
            self._create(0 if self._to.is_output else None)

    def _next_path(self) -> Path:
        to = self._to
        self._number += 1
        if not (to.split or self.files):
            return to.path
        while any(one.exists() for one in paths_for(numbered(to.path, self._number), self._blank.with_sigmf)):
            self._number += 1
        path = numbered(to.path, self._number)
        self._file_locks.enter_context(reserved(paths_for(path, self._blank.with_sigmf), force=False))
        return path

    def _create(self, first_record: int | None) -> None:
        path = self._next_path()
        self.names = [*self.names[:1], str(path)]
        self._file = self._blank.create(path, first_record, self.rows)
        self.files += 1
        self._flusher.watch(self._file)
        if self.space is not None:
            sync_folder(path.resolve().parent)

    def _close_file(self, end: int, notes: Notes) -> None:
        file = self._file
        self._file = None
        if file is not None:
            with self._file_locks, self._flusher.unwatched():
                try:
                    file.close(end, notes, self._losses())
                except Unsynced:
                    self._forget(file, self._flusher.synced_rows)
                    raise

    def _forget(self, file: ResultFile, rows: int) -> None:
        """Only this many of the file's rows are known to be on the disk."""
        forgotten = max(0, file.rows - rows)
        file.rows -= forgotten
        self.rows -= forgotten
        self.saved_bytes -= forgotten * row_bytes(self._blank.columns)

    def _room(self, file: ResultFile, rows: Rows) -> int:
        """How many of the rows belong in the current file."""
        split = self._to.split
        if not split:
            return len(rows)
        if split.unit == "records":
            room = int(split.amount) - file.rows
        elif split.unit == "B":
            room = file.rows_within(int(split.amount))
        else:
            first_s = float(rows.times_s[0])
            if self._ends_s is None:
                self._ends_s = first_s + split.amount
            elif not file.rows:  # a period with no record has no file
                self._ends_s += ((first_s - self._ends_s + _ROUNDING_S) // split.amount + 1) * split.amount
            room = int(np.searchsorted(rows.times_s, self._ends_s - _ROUNDING_S))
        return max(room, 0 if file.rows else 1)

    def _is_new_layout(self, origin: Origin, columns: Columns) -> bool:
        """An unsplit output is one file. It lists a change of axes, and the run refuses a change of shape."""
        if origin is self._blank.origin or (self._to.is_output and not self._to.split):
            return False
        return _arrays(columns) != _arrays(self._blank.columns)

    def write(self, rows: Rows, origin: Origin, columns: Columns) -> None:
        self.begin()
        must_split = self._is_new_layout(origin, columns)
        rest: Rows | None = rows
        while rest is not None:
            assert self._file is not None
            rows = rest
            room = 0 if must_split else self._room(self._file, rows)
            must_split = False
            if not room:
                earlier, notes = rows.notes.cut(first := int(rows.records[0]))
                self._close_file(first, earlier)
                self.next_record = first
                if origin is not self._blank.origin:
                    self._blank = self._new_blank(origin, columns)
                self._create(first)
                rest = replace(rows, notes=notes)
            elif room < len(rows):
                rows, rest = rows.cut(room)
                self._write_what_fits(self._file, rows)
            else:
                rest = None
                self._write_what_fits(self._file, rows)

    def _write_what_fits(self, file: ResultFile, rows: Rows) -> None:
        before = file.rows
        try:
            self._write_all(file, rows)
        except OSError as error:
            if len(rows) == 1 or error.errno not in DISK_FULL or file.rows != before:
                raise
            for half in rows.cut(len(rows) // 2):
                self._write_what_fits(file, half)

    def _write_all(self, file: ResultFile, rows: Rows) -> None:
        each_bytes = row_bytes(self._blank.columns)
        nbytes = len(rows) * (each_bytes + BOOKKEEPING_BYTES)
        if (space := self.space) is not None:
            space.update(nbytes)
            if space.is_known and nbytes > space.free_bytes:
                raise DiskFull(errno.ENOSPC, "No space left", space.name)
            space.take(nbytes)
        self._checked(file, lambda: self._flusher.keep_pace(lambda: self.is_abandoned))
        self._checked(file, lambda: self._append(file, rows, each_bytes))

    def _append(self, file: ResultFile, rows: Rows, each_bytes: int) -> None:
        before = file.rows
        try:
            file.write(rows)
        finally:
            self.rows += file.rows - before
            self.saved_bytes += (file.rows - before) * each_bytes
            if file.rows > before:
                self.next_record = int(rows.records[file.rows - before - 1]) + 1

    def _checked(self, file: ResultFile, action: Callable[[], None]) -> None:
        try:
            action()
        except Unsynced:
            self._forget(file, self._flusher.synced_rows)
            raise
        except Vanished as error:
            if error.filename in (str(file.path), str(file.disk_files[0].path)):
                self._forget(file, 0)
            raise

    def check(self) -> None:
        """Raises Vanished if another program has deleted, moved, replaced or truncated a file."""
        if (file := self._file) is not None:
            for one in file.disk_files:
                self._checked(file, one.check)
            self._checked(file, lambda: self._flusher.keep_pace(lambda: True))
        if self.space is not None:
            self.space.update()

    def abandon(self) -> None:
        """Called from another thread: a write that waits for the disk or for a pipe's reader should give up."""
        self.is_abandoned = True
        if (file := self._file) is not None:
            file.disk_files[0].abandoned = True

    def close(self, end: int, notes: Notes) -> None:
        with self._locks:
            self._close_file(end, notes)
