"""The formats of results files, and the names of the files that one save writes."""

import os
import re
from enum import StrEnum
from pathlib import Path

from qmon.model.errors import BadInput


class Format(StrEnum):
    HDF5 = "HDF5"
    NPY = "NumPy"
    TIFF = "TIFF stack"
    SIGMF = "SigMF"
    CSV = "CSV"
    RAW = "Raw bytes"


SUFFIXES = {
    Format.HDF5: (".h5", ".hdf5", ".hdf", ".nxs"),
    Format.NPY: (".npy",),
    Format.TIFF: (".tif", ".tiff"),
    Format.SIGMF: (".sigmf-meta", ".sigmf-data"),
    Format.CSV: (".csv",),
}
_RAW_SUFFIXES = (".bin", ".raw", ".dat")

# Formats that a user may expect from a file's name, and that qmon does not write.
_OTHER_FORMATS = {
    "BigTIFF": ".btf",
    "PNG": ".png",
    "JPEG": ".jpg .jpeg",
    "BMP": ".bmp",
    "GIF": ".gif",
    "video": ".avi .mp4 .mkv .mov",
    "WAV": ".wav .wave .w64 .rf64",
    "FLAC": ".flac",
    "MP3": ".mp3",
    "Ogg": ".ogg",
    "NumPy archive": ".npz",
    "MATLAB": ".mat",
    "text": ".tsv .txt .json",
    "TDMS": ".tdms",
    "FITS": ".fits .fit",
    "SigMF archive": ".sigmf",
    "HDF4": ".h4",
    "netCDF": ".nc",
    "Zarr": ".zarr",
    "Parquet": ".parquet",
    "Excel": ".xlsx .xls",
    "pickle": ".pkl .pickle",
    "compressed": ".gz .zip .xz .zst .bz2",
}
_CHOICES = "End the name with .h5, .npy, .tif, .csv or .sigmf-meta, or with .bin for raw bytes."
_ADDRESS = re.compile(r"-$|(shm|cmd|py|sim|mm|gentl):|[\w+]{2,}://")


def format_of(file: str | Path) -> Format:
    """Raises BadInput for a name that promises what qmon does not write."""
    name = str(file)
    if "\0" in name or not name.strip():
        raise BadInput(f"{name[:60]!r} is not a file name. Name a file.")
    if _ADDRESS.match(name):
        raise BadInput(f"qmon saves results to files and named pipes, and {name[:60]} is neither. Name a file.")
    suffix = Path(name).suffix.lower()
    for title, suffixes in _OTHER_FORMATS.items():
        if suffix in suffixes.split():
            raise BadInput(f"qmon does not write {title} files, as the name {Path(name).name} suggests. {_CHOICES}")
    return next((form for form, suffixes in SUFFIXES.items() if suffix in suffixes), Format.RAW)


def raw_remark(file: str) -> str:
    """Words to follow the name of a file that gets raw bytes although its name does not say so, as after a typo."""
    suffix = Path(file).suffix.lower()
    if file == os.devnull or any(suffix in suffixes for suffixes in (_RAW_SUFFIXES, *SUFFIXES.values())):
        return ""
    return " as raw bytes"


def gaps_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.gaps.csv")


def about_path(path: Path) -> Path:
    """The HDF5 file that says what a file of another format cannot."""
    if path.suffix.lower() in SUFFIXES[Format.SIGMF]:
        path = path.with_suffix(".sigmf-meta")
    return path.with_name(f"{path.name}.about.h5")


def is_about(path: Path) -> bool:
    return path.name.endswith(".about.h5")


def sigmf_paths(path: Path) -> tuple[Path, Path]:
    """The samples and the metadata."""
    return path.with_suffix(".sigmf-data"), path.with_suffix(".sigmf-meta")


def files_of(path: Path, with_sigmf: bool = False) -> list[Path]:
    """The file itself, and those that go beside it."""
    form = format_of(path.absolute())
    if form is Format.HDF5:
        return [path, *sigmf_paths(path)] if with_sigmf else [path]
    if form is Format.SIGMF:
        return [*dict.fromkeys([path, *sigmf_paths(path)]), about_path(path)]
    if form is Format.CSV:
        return [path, about_path(path)]
    return [path, gaps_path(path), about_path(path)]


def numbered(path: Path, number: int) -> Path:
    """One file of a series."""
    return path.with_name(f"{path.stem}-{number:04}{path.suffix}")


def series_of(path: Path) -> list[Path]:
    """The files of the series with this name that exist, in order."""
    pattern = re.compile(rf"{re.escape(path.stem)}-(\d{{4}}|[1-9]\d{{4,8}}){re.escape(path.suffix)}")
    try:
        names = os.listdir(path.parent)  # noqa: PTH208
    except OSError:
        return []
    numbers = sorted(int(found[1]) for name in names if (found := pattern.fullmatch(name)))
    return [numbered(path, number) for number in numbers if number]
