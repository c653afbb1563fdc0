"""One array of an archive from numpy.savez."""

import math
import struct
import zipfile
from pathlib import Path

import numpy as np

from qmon.model.settings import Settings
from qmon.sources.files.arrays.axes import note_stated, note_times, time_axis
from qmon.sources.files.arrays.fields import numeric_fields
from qmon.sources.files.arrays.npy import Header, array_at, read_header
from qmon.sources.files.arrays.stored import StoredArray, choose_array_or_table, opening
from qmon.sources.files.positional import PositionalFile, UnpackedFile
from qmon.sources.files.sample_format import is_sample_type
from qmon.sources.files.stated import Stated
from qmon.sources.files.units import names_time


def _start_of(path: Path, member: zipfile.ZipInfo) -> int:
    with path.open("rb") as file:
        file.seek(member.header_offset)
        name_bytes, extra_bytes = struct.unpack("<26xHH", file.read(30))
        return file.tell() + int(name_bytes + extra_bytes)


def open_array(path: Path, settings: Settings) -> StoredArray:
    with opening(path.name, "a NumPy archive"), zipfile.ZipFile(path) as archive:
        headers: dict[str, tuple[Header, int]] = {}
        scalars, tables = {}, {}
        for member in archive.infolist():
            if member.filename.endswith(".npy") and not member.filename.startswith("__MACOSX"):
                with archive.open(member) as file:
                    key, header = member.filename.removesuffix(".npy"), read_header(path.name, file)
                    if not header[2].hasobject and (fields := numeric_fields(header[0], header[2])):
                        headers[key], tables[key] = (header, file.tell()), sum(fields.values())
                    elif is_sample_type(header[2]):
                        headers[key] = (header, file.tell())
                    if math.prod(header[0]) == 1 and not header[2].hasobject:
                        scalars[key] = np.frombuffer(file.read(header[2].itemsize), header[2])
        sizes = {key: math.prod(header[0]) for key, (header, _) in headers.items() if key not in tables}
        wanted = dict(settings.source_options).get("dataset")
        key, notices = choose_array_or_table(path.name, sizes, tables, wanted, "array")
        name, member, (header, offset) = f"{path.name}:{key}", archive.getinfo(f"{key}.npy"), headers[key]
        if offset + math.prod(header[0]) * header[2].itemsize > member.file_size:
            raise ValueError(f"{key} is cut short")
        if member.compress_type == zipfile.ZIP_STORED:
            offset += _start_of(path, member)
            array = array_at(name, PositionalFile(path), offset, header)
        else:
            with archive.open(member) as file:
                array = array_at(name, UnpackedFile(path, file, member.file_size), offset, header)
        array.notices += notices
        stated = Stated(name, scalars)
        note_stated(array, stated)
        for other in sorted(filter(names_time, sizes.keys() - {key})):
            if len(headers[other][0][0]) == 1 and (axis := time_axis(array, sizes[other])) is not None:
                with archive.open(f"{other}.npy") as file:
                    note_times(array, axis, other, np.lib.format.read_array(file), stated.unit_of_times(other))
    return array
