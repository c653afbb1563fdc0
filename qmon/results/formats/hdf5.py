"""Results in HDF5, with record numbers, times, gaps, events and changes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.stamps import STAMP, UNKNOWN
from qmon.results.formats.disk import DiskFile, as_bytes, create_whole
from qmon.results.formats.file import ResultFile
from qmon.results.formats.growing import GrowingFile
from qmon.results.formats.hdf5_layout import CHANGE, EmptyFile
from qmon.results.formats.rows import Integers, Mark, Notes, ResultsChange, Rows, gaps_before

_RANGES = (Mark.UNWRITTEN, Mark.LEFT_OUT, Mark.PADDED, Mark.OUT_OF_RANGE)  # the others list single records
_EVENT_COUNT_AT = 8  # in a row of `events`


def _events(records: Integers, triggers: Integers) -> Integers:
    starts = np.flatnonzero(np.r_[True, triggers[1:] != triggers[:-1]])
    lasts = np.r_[starts[1:], len(records)] - 1
    return np.column_stack([records[starts], records[lasts] + 1 - records[starts], triggers[starts]])


class H5File(ResultFile):
    """An .h5 results file. All datasets of rows grow in one write, so they agree for a reader and after a kill.

    If `first_record` is None, the file starts at the first record that is written or marked as absent.
    """

    def __init__(self, path: Path, empty: EmptyFile, first_record: int | None = 0, rows_before: int = 0) -> None:
        self.path = path
        self._empty = empty
        self._origin = empty.origin  # as of the last change in the file
        self._next_record = first_record
        self._last_event: Integers | None = None
        self._has_stamps = False
        create_whole(path, empty.image_with(first_record=first_record or 0, rows_before=rows_before))
        self._disk = DiskFile(path, "r+")
        self._disk.block_readers_locks()
        self._file = GrowingFile(self._disk, empty.layout)

    @property
    def disk_files(self) -> list[DiskFile]:
        return [self._disk]

    def rows_within(self, nbytes: int) -> int:
        return self._file.rows_within(nbytes, self._empty.row_datasets)

    def due(self, record: int, notes: Notes) -> int:
        """The record that follows the file's last, given the next that it is to hear of."""
        return notes.first_absent(record) if self._next_record is None else self._next_record

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            yield
            self._file.commit()
        except OSError:
            with suppress(OSError):
                self._file.roll_back()
            raise

    def _add(self, name: str, rows: NDArray[Any]) -> None:
        if len(rows):
            self._file.add(self._empty.datasets[name], [as_bytes(np.ascontiguousarray(rows))], len(rows))

    def _state(self, attribute: str, value: int) -> None:
        self._disk.write_at(self._empty.attributes_at[attribute], [as_bytes(np.array([value], "<i8"))])

    def _add_notes(self, notes: Notes) -> None:
        for kind in Mark:
            ranges = notes.ranges(kind)
            self._add(kind.name.lower(), ranges if kind in _RANGES else ranges[:, 0])
        if notes.changes:
            self._add_changes(notes.changes)
            self._add_tables(notes.changes)

    def _add_changes(self, changes: Sequence[ResultsChange]) -> None:
        rows = []
        lines = []
        before = self._origin
        for change in changes:
            origin = change.origin
            reason = change.reason.encode(errors="replace")[: CHANGE["reason"].itemsize]
            rows.append((change.record, reason.decode(errors="ignore").encode()))
            details: dict[str, Any] = {"record": change.record, "reason": change.reason, "tables": origin.table_origins}
            details["settings"] = origin.setup.resolved.shareable().as_options()
            if not origin.has_same_workload(before):
                details["workload"] = {"toml": origin.provenance.workload, "code": origin.code}
            lines.append(f"{json.dumps(details)}\n".encode())
            before = origin
        self._add("changes", np.array(rows, CHANGE))
        self._add("change_details", as_bytes(b"".join(lines)))

    def _add_tables(self, changes: Sequence[ResultsChange]) -> None:
        for array in (table.array for table in self._empty.origin.setup.plan.tables):
            records = []
            values = []
            before = self._origin
            for change in changes:
                origin = change.origin
                tables = {(one.array.name, one.array.shape): one for one in origin.setup.plan.tables}
                if (table := tables.get((array.name, array.shape))) and not origin.has_same_table(before, array.name):
                    records.append(change.record)
                    values.append(origin.table_values(table))
                before = origin
            self._add(f"later_tables/{array.name}/record", np.array(records, "<i8"))
            self._add(f"later_tables/{array.name}/values", np.array(values, array.dtype))

    def _add_stamps(self, rows: Rows) -> None:
        """The dataset stays empty for an instrument that gives none."""
        if rows.stamps is not None and not self._has_stamps:
            self._add("instrument", np.concatenate([np.full(self.rows, UNKNOWN, STAMP), rows.stamps]))
        elif self._has_stamps:
            self._add("instrument", np.full(len(rows), UNKNOWN, STAMP) if rows.stamps is None else rows.stamps)

    def _add_events(self, events: Integers) -> Integers:
        """An event is listed with its first rows, and lengthened in place as more follow. Returns the last."""
        last = self._last_event
        if last is None or last[2] != events[0, 2]:
            self._add("events", events)
        else:
            events[0] = last[0], events[0, :2].sum() - last[0], last[2]
            self._file.amend_last(self._empty.datasets["events"], _EVENT_COUNT_AT, events[0, 1].tobytes())
            self._add("events", events[1:])
        return np.array(events[-1], np.int64)

    def write(self, rows: Rows) -> None:
        """Computation alternates with writes, so the interpreter lock is never held for long."""
        due = self.due(int(rows.records[0]), rows.notes)
        last_event = None
        with self._transaction():
            if self._next_record is None:
                self._state("first_record", due)
            for dataset, buffers in zip(self._empty.arrays, rows.columns, strict=True):
                self._file.add(dataset, buffers, len(rows))
            self._add("record", rows.records)
            self._add("time_s", rows.times_s)
            self._add("gaps", gaps_before(rows.records, due))
            self._add_stamps(rows)
            if rows.triggers is not None:
                last_event = self._add_events(_events(rows.records, rows.triggers))
            if rows.notes:
                self._add_notes(rows.notes)
        self.rows += len(rows)
        self._next_record = rows.end
        self._last_event = last_event
        self._has_stamps |= rows.stamps is not None
        if rows.notes.changes:
            self._origin = rows.notes.changes[-1].origin

    def close(self, end: int, notes: Notes, losses: Mapping[str, int]) -> None:
        with closing(self._disk):
            self._file.use_spare()
            due = self.due(end, notes)
            if self._next_record is None:
                self._state("first_record", due)
            if end > due:
                with self._transaction():
                    self._add("gaps", np.array([[due, end - due]], "<i8"))
            for name, count in losses.items():
                self._state(f"lost_{name}", count)
            self._state("produced", max(due, end))
            with self._transaction():
                self._add_notes(notes)
