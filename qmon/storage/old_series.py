"""Which numbered files a new save replaces."""

import json
from pathlib import Path

import h5py

from qmon.model.errors import BadInput
from qmon.model.results.file_names import Format, about_path, format_of, series_of
from qmon.model.results.spans import Span


def _was_numbered_by_qmon(path: Path) -> bool:
    described_in = path if format_of(path.absolute()) is Format.HDF5 else about_path(path)
    if not described_in.is_file():
        return False
    try:
        with h5py.File(described_in, locking=False) as file:
            split = json.loads(file.attrs["saving"]).get("split")
            return bool(Span.parse(split or "0") or file.attrs["rows_before"] > 0)
    except (OSError, KeyError, ValueError, TypeError, AttributeError, BadInput):
        return False


def old_series(path: Path, is_split: bool) -> list[Path]:
    """Any numbered file would play as a part of a new series.

    A single file only hides the series of its name, so it spares a file such as `run-2026.h5` that a person named.
    """
    if not path.name:
        return []
    return [member for member in series_of(path) if is_split or _was_numbered_by_qmon(member)]
