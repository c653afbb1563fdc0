"""The values of a plotted line, such as a spectrum or a histogram, as a table for a spreadsheet."""

import csv
from pathlib import Path

import numpy as np

from qmon.analysis.history.signal import Snapshot
from qmon.analysis.history.subjects import Subject
from qmon.model.errors import BadInput
from qmon.model.text import as_cell
from qmon.model.units import exact_number
from qmon.storage.files import replacing


def has_table(subject: Subject) -> bool:
    return subject.origin == "device" and subject.kind == "lines" and np.dtype(subject.info.dtype).kind != "c"


def _heading(name: str, unit: str) -> str:
    return as_cell(f"{name} ({unit})" if unit else name)


def save_table(subject: Subject, snapshot: Snapshot, path: Path) -> None:
    """A row for each point and a column for each line of the latest record, as the device computed them."""
    if not snapshot.previews:
        raise BadInput("The plot has no result yet. Export it once it has one.")
    if (whole := subject.whole(snapshot.latest, 0)) is None:
        raise BadInput("The window has only a reduced copy of so large a result. Use Save data… for its values.")
    (scale,) = subject.scales
    info = subject.info
    names = [info.name] if subject.planes == 1 else [f"{info.name}[{plane}]" for plane in range(subject.planes)]
    places = map(exact_number, scale.value(np.arange(scale.size)))
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([_heading(scale.name, scale.unit), *(_heading(name, info.unit) for name in names)])
        writer.writerows(zip(places, *whole.values.astype(str).tolist(), strict=True))
