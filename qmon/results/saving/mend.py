"""Repairing the output after the engine process was killed. This runs in the station process."""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from operator import mul
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.losses import count_losses
from qmon.model.messages import Setup, Totals
from qmon.model.results.columns import Column
from qmon.model.results.condition import ALL
from qmon.model.results.file_names import Format, about_path, format_of, gaps_path, series_of
from qmon.model.results.spans import Span
from qmon.results.formats.gap_list import GapList, gap_lines
from qmon.results.formats.rows import Mark, Notes, marks_of
from qmon.results.saving.target import open_data, paths_for
from qmon.storage.files import is_device
from qmon.storage.locks import FileLock


def _last_notes(setup: Setup, totals: Totals, rows: int, due: int) -> Notes:
    """What became of the records from `due` on. Processed ones can be identified only if no loss lies among them."""
    ledger = totals.ledger
    last_end = ledger.processed + ledger.dropped + ledger.overwritten
    if setup.settings.keep in (None, ALL):
        kind = Mark.UNWRITTEN
        is_known = due - rows == ledger.dropped + ledger.overwritten
    else:
        kind = Mark.LEFT_OUT
        is_known = not totals.unwritten and not (ledger.dropped or ledger.overwritten)
    return Notes(marks_of(kind, due, last_end - due)) if is_known and last_end > due else Notes()


def _append(dataset: Any, rows: Any) -> None:
    dataset.resize(len(dataset) + len(rows), axis=0)
    dataset[len(dataset) - len(rows) :] = rows


def _mend_data(
    path: Path, setup: Setup, columns: tuple[Column, ...], rows: int, due: int, end: int, notes: Notes
) -> None:
    """Cuts the results back to the rows that the HDF5 file counts, and ends their list of gaps."""
    nbytes = sum(column.array.nbytes for column in columns)
    offset_of: Callable[[int], int] = partial(mul, nbytes)
    if not path.is_fifo():
        data = open_data(path, columns, setup, 0, is_new=False)
        offset_of = data.offset_of
        data.cut_back(rows, due)
        data.publish(rows)
        data.close(rows)
        if not data.lists_gaps:
            return
    lines = gaps_path(path).read_bytes().splitlines(keepends=True)[2:] if gaps_path(path).exists() else []
    listed = [line for line in lines if not line.startswith(b"#") and int(line.split(b",")[3]) < offset_of(rows)]
    with closing(GapList(gaps_path(path))) as gaps:
        gaps.take_back(lines[len(listed) :])  # those refer to results that were never written
        first = due if rows else 0
        if end > first:
            last = gap_lines(np.array([[first, end - first]]), notes, np.empty(0, np.int64), rows, offset_of)
            gaps.add([text for _, text in reversed(last)])


def _mend(path: Path, setup: Setup, totals: Totals, is_own: bool) -> int | None:
    """Returns the rows in the whole series, or None if the file is an earlier run's."""
    with h5py.File(path if format_of(path.absolute()) is Format.HDF5 else about_path(path), "r+") as file:
        if "rows_before" not in file.attrs or not (is_own or file.attrs["produced"] == -1):
            return None
        rows = len(file["record"])
        all_rows = int(file.attrs["rows_before"]) + rows
        due = int(file["record"][-1]) + 1 if rows else int(file.attrs["first_record"])
        listed = int(file.attrs["first_record"]) + rows + int(file["gaps"][:, 1].sum())
        end = totals.ledger.produced
        notes = _last_notes(setup, totals, all_rows, listed)
        if end > listed:
            file.attrs.modify("produced", -1)  # a kill during a split leaves a closed file as the last
            _append(file["gaps"], [[listed, end - listed]])
            for kind in (Mark.UNWRITTEN, Mark.LEFT_OUT):
                _append(file[kind.name.lower()], notes.ranges(kind))
        for name, count in count_losses(_with_rows(setup, totals, all_rows).final()).items():
            file.attrs.modify(f"lost_{name}", count)
        beside = json.loads(file.attrs.get("beside", "[]"))
    if beside:
        arrays = [ArrayInfo(one["name"], one["dtype"], tuple(Axis(**axis) for axis in one["axes"])) for one in beside]
        _mend_data(path, setup, tuple(Column(array, ()) for array in arrays), rows, due, end, notes)
    return all_rows


def _with_rows(setup: Setup, totals: Totals, rows: int) -> Totals:
    """Under a condition, only the engine knew how many records it had kept."""
    if setup.settings.keep in (None, ALL):
        return replace(totals, unwritten=max(0, totals.ledger.processed - rows))
    return totals


def mend_output(setup: Setup, totals: Totals, has_begun: bool = False) -> Totals:
    """Removes a partial result, and lists the records of the last report that the last file lacks.

    `produced` stays at -1, since the engine may have got further than that report. Returns the totals with the true
    count of unwritten results. Raises OSError, or BadInput if another run has locked the file since. Unless the engine
    `has_begun` its output, a closed file there is taken for an earlier run's, and left alone.
    """
    assert setup.settings.output is not None
    path = Path(setup.settings.output).expanduser()
    if is_device(path) or not totals.ledger.produced:
        return totals
    with ExitStack() as locks:
        for one in paths_for(path):
            locks.callback(FileLock(one).release)
        last = series_of(path)[-1:] if Span.parse(setup.settings.split or "0") else [path]
        rows = _mend(last[0], setup, totals, has_begun) if last else None
    return totals if rows is None else _with_rows(setup, totals, rows)
