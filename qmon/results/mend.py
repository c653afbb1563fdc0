"""Repairing the output file after the engine process was killed. This runs in the station process."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import h5py

from qmon.model.messages import Setup, Totals
from qmon.results.formats.file import Mark
from qmon.results.formats.hdf5 import is_hdf5
from qmon.results.formats.raw import GapList, gap_line, gaps_path
from qmon.results.output import output_files
from qmon.storage.files import is_device
from qmon.storage.locks import FileLock


def _last_marks(totals: Totals, rows: int, lost: int) -> list[Mark]:
    """Marks for the records missing at the end. Processed ones can be identified only if no loss lies among them."""
    ledger, due = totals.ledger, rows + lost
    marks = []
    if ledger.processed > rows and lost == ledger.dropped + ledger.overwritten:
        marks.append(Mark("unwritten", due, ledger.processed - rows))
    if ledger.produced > due:
        marks.append(Mark("lost", due, ledger.produced - due))
    return marks


def _mend_raw(path: Path, row_bytes: int, totals: Totals) -> int:
    rows = totals.ledger.processed - totals.unwritten
    if is_device(path):
        return rows
    if path.is_file():
        rows = path.stat().st_size // row_bytes
        with path.open("r+b") as file:
            file.truncate(rows * row_bytes)
    lines = gaps_path(path).read_bytes().splitlines(keepends=True)[2:] if gaps_path(path).exists() else []
    listed = [line.split(b",") for line in lines if not line.startswith(b"#")]
    listed = [one for one in listed if int(one[3]) < rows * row_bytes]  # later lines refer to results never written
    lost = sum(int(one[2]) for one in listed if one[0] == b"lost")
    with closing(GapList(gaps_path(path))) as gaps:
        gaps.take_back(lines[len(listed) :])
        if marks := _last_marks(totals, rows, lost):
            gaps.add([gap_line(mark, rows * row_bytes) for mark in marks])
    return rows


def _mend_hdf5(path: Path, totals: Totals) -> int:
    """`produced` stays at -1, since the engine may have got further than its last report."""
    with h5py.File(path, "r+") as file:
        rows = len(file["record"])
        if file.attrs["produced"] == -1:
            for mark in _last_marks(totals, rows, int(file["gaps"][:, 1].sum())):
                dataset = file["gaps" if mark.kind == "lost" else "unwritten"]
                dataset.resize(len(dataset) + 1, axis=0)
                dataset[-1] = mark.record, mark.count
    return rows


def mend_output(setup: Setup, totals: Totals) -> Totals:
    """Truncates a partial result, and lists the records of the last report that the file lacks.

    Returns the totals with the true count of unwritten results. Raises OSError, or BadInput if another run has locked
    the file since.
    """
    assert setup.settings.output is not None
    paths = output_files(setup.settings.output)
    locks = [FileLock(path) for path in paths if not is_device(path)]
    try:
        path = paths[0]
        rows = _mend_hdf5(path, totals) if is_hdf5(path) else _mend_raw(path, setup.plan.raw_bytes, totals)
    finally:
        for lock in locks:
            lock.release()
    return replace(totals, unwritten=max(0, totals.ledger.processed - rows))
