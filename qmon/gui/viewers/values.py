"""The values of a plotted result in a file: a line as a table for a spreadsheet, and an image as an array."""

import csv
from pathlib import Path

import numpy as np

from qmon.analysis.history.signal import Snapshot
from qmon.analysis.history.subjects import Subject
from qmon.model.errors import BadInput
from qmon.model.results.tiles import Array
from qmon.model.text import as_cell
from qmon.model.units import exact_number
from qmon.storage.files import replacing

_FORMATS = {"scalars": {}, "lines": {"CSV": "csv"}, "image": {"TIFF": "tif", "NumPy": "npy"}}


def value_formats(subject: Subject) -> dict[str, str]:
    """The extension of each format that can hold the subject's values, by its name."""
    is_real_result = subject.origin == "device" and np.dtype(subject.info.dtype).kind != "c"
    return _FORMATS[subject.kind] if is_real_result else {}


def _heading(name: str, unit: str) -> str:
    return as_cell(f"{name} ({unit})" if unit else name)


def save_values(subject: Subject, snapshot: Snapshot, plane: int, path: Path) -> None:
    """All the lines of the latest record, or its image of that plane, as the device computed them."""
    if not snapshot.previews:
        raise BadInput("The plot has no result yet. Export it once it has one.")
    if (whole := subject.whole(snapshot.latest, plane)) is None:
        raise BadInput(
            "Nothing was saved, because the window has only a reduced copy of this result. "
            "Take a snapshot with Save data…, or stop the run while this plot is on screen."
        )
    with replacing(path) as scratch:
        if subject.kind == "lines":
            _write_table(subject, whole.values, scratch)
        elif path.suffix.lower() == ".tif":
            import tifffile

            tifffile.imwrite(scratch, whole.values, photometric="minisblack")
        else:
            with scratch.open("wb") as file:
                np.save(file, whole.values)


def _write_table(subject: Subject, lines: Array, path: Path) -> None:
    """A row for each point, and a column for each line."""
    (scale,) = subject.scales
    info = subject.info
    names = [info.name] if subject.planes == 1 else [f"{info.name}[{plane}]" for plane in range(subject.planes)]
    places = map(exact_number, scale.value(np.arange(scale.size)))
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([_heading(scale.name, scale.unit), *(_heading(name, info.unit) for name in names)])
        writer.writerows(zip(places, *lines.astype(str).tolist(), strict=True))
