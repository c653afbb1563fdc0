"""Turning pieces into the rows and notes that a file takes."""

from concurrent.futures import wait

import numpy as np
from numpy.typing import NDArray

from qmon.model.arrays import narrowed_power
from qmon.model.results.columns import Column, Columns
from qmon.model.samples import Bytes
from qmon.model.stamps import stamps_by_record
from qmon.results.formats.disk import as_bytes
from qmon.results.formats.rows import Integers, Mark, Notes, Rows, marks_of, ranges_of
from qmon.results.saving.piece import Piece, times_ns


def _records_and_times(pieces: list[Piece]) -> tuple[Integers, NDArray[np.float64]]:
    if all(piece.block.count == 1 for piece in pieces):
        return np.array([one.record for one in pieces]), np.array([one.block.complete_ns for one in pieces]) / 1e9
    records = np.concatenate([np.arange(piece.record, piece.end) for piece in pieces])
    return records, np.concatenate([times_ns(piece.block, piece.record, piece.end) for piece in pieces]) / 1e9


def _buffers(piece: Piece, column: Column) -> list[Bytes]:
    """Copies only to pick out the chosen rows, or to join several parts of several records."""
    parts = [part for at in column.parts if (part := piece.parts[at]) is not None]
    if not parts:
        dtype = np.dtype(column.array.dtype)
        return [as_bytes(np.full(piece.kept * column.array.size, np.nan if dtype.kind in "fc" else 0, dtype))]
    if piece.chosen is not None:
        parts = [part[piece.chosen] for part in parts]
    if column.is_input:
        return [piece.origin.setup.source.format.unpack(parts[0])]
    if column.is_narrowed:
        return [as_bytes(narrowed_power(parts[0].view(np.float64).reshape(-1, *column.array.shape)))]
    return parts if len(parts) == 1 or len(parts[0]) == 1 else [np.concatenate(parts, axis=1)]


def _stamps(pieces: list[Piece], records: Integers) -> NDArray[np.void] | None:
    if not any(piece.block.stamps for piece in pieces):
        return None
    record_bytes = pieces[0].origin.setup.record_bytes
    first = int(records[0])
    if records[-1] - first + 1 == len(records):  # one call costs as much for many records as for one
        stamps = [one for block in dict.fromkeys(piece.block for piece in pieces) for one in block.stamps]
        return stamps_by_record(stamps, first, len(records), record_bytes)
    return np.concatenate([stamps_by_record(one.block.stamps, one.record, one.count, record_bytes) for one in pieces])


def _flags(pieces: list[Piece], records: Integers) -> list[Integers]:
    """The marks on the records that are written."""
    holed = {record for piece in pieces for record in piece.block.holed}
    nonfinite = {record for piece in pieces for record in piece.nonfinite}
    padded = {(one.record + one.count - 1, one.padded_bytes) for piece in pieces if (one := piece.block).padded_bytes}
    out_of_range = sorted({place for piece in pieces for place in piece.out_of_range})
    if not (holed or nonfinite or padded or out_of_range):
        return []
    marks = [marks_of(Mark.HOLED, list(holed)), marks_of(Mark.NONFINITE, list(nonfinite))]
    marks += [marks_of(Mark.PADDED, record, nbytes) for record, nbytes in padded]
    marks.append(marks_of(Mark.OUT_OF_RANGE, *np.reshape(out_of_range, (-1, 2)).T))
    return [some[np.isin(some[:, 1], records)] for some in marks]


def kept_records(piece: Piece) -> Integers:
    records = np.arange(piece.record, piece.end)
    return records if piece.chosen is None else records[piece.chosen]


def left_out_of(piece: Piece) -> Integers:
    assert piece.chosen is not None
    return marks_of(Mark.LEFT_OUT, *ranges_of(piece.record + np.flatnonzero(~piece.chosen)).T)


def gather(pieces: list[Piece], columns: Columns, notes: Notes) -> Rows:
    """The pieces have parts, and at least one kept record each. The rows refer to their memory."""
    for piece in pieces:
        if piece.copies:
            wait(piece.copies)
    records, times_s = _records_and_times(pieces)
    stamps = _stamps(pieces, records)
    triggers = None
    if pieces[0].triggers is not None:
        triggers = np.concatenate([np.broadcast_to(np.asarray(one.triggers), one.count) for one in pieces])
    if any(piece.chosen is not None for piece in pieces):
        chosen = np.concatenate([np.ones(one.count, bool) if one.chosen is None else one.chosen for one in pieces])
        records = records[chosen]
        times_s = times_s[chosen]
        stamps = None if stamps is None else stamps[chosen]
        triggers = None if triggers is None else triggers[chosen]
    if flags := _flags(pieces, records):
        notes = notes.plus(flags)
    buffers = [[buffer for piece in pieces for buffer in _buffers(piece, column)] for column in columns]
    return Rows(records, times_s, list(buffers), notes, triggers, stamps)
