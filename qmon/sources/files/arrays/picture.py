"""One PNG, BMP, JPEG or Netpbm picture, as cameras' own programs save each frame."""

import math
import re
from pathlib import Path

import numpy as np

from qmon.model.errors import BadInput
from qmon.model.settings import Settings
from qmon.sources.extras import import_extra
from qmon.sources.files.arrays.stored import LoadedArray, PlainArray, StoredArray, opening
from qmon.sources.files.positional import PositionalFile, check_fits_in_memory

_HEAD_BYTES = 4096
_NETPBM = re.compile(rb"P([56])" + rb"(?:\s|#[^\n]*\n)+(\d{1,9})" * 3 + rb"\s")
_CODECS = {b"\x89P": ("PNG", "png_decode"), b"BM": ("BMP", "bmp_decode"), b"\xff\xd8": ("JPEG", "jpeg_decode")}


def _netpbm(path: Path, header: re.Match[bytes]) -> StoredArray:
    kind, columns, rows, highest = map(int, header.groups())
    shape = (1, rows, columns, 3) if kind == 6 else (1, rows, columns)
    array = PlainArray(path.name, PositionalFile(path), header.end(), shape, np.dtype("u1" if highest < 256 else ">u2"))
    if 8 < highest.bit_length() < 16:
        array.bit_depth = highest.bit_length()
    rest = path.stat().st_size - header.end() - math.prod(shape) * array.dtype.itemsize
    if rest > len("\r\n"):
        array.notices = (f"{path.name} goes on for {rest:,} bytes after its picture. They are left out.",)
    return array


def _decoded(path: Path, head: bytes) -> StoredArray:
    if head[:2] not in _CODECS:
        raise BadInput(f"{path.name} is no PNG, BMP, JPEG or binary Netpbm picture. Save it as TIFF.")
    title, decoder = _CODECS[head[:2]]
    if title == "PNG" and b"acTL" in head.partition(b"IDAT")[0]:
        raise BadInput(f"{path.name} is an animated PNG picture, which qmon does not play. Save it as a TIFF stack.")
    codecs = import_extra("imagecodecs", "codecs", f"{path.name} is a {title} picture, and reading it")
    check_fits_in_memory(path.name, path.stat().st_size, "Save it as TIFF")
    with opening(path.name, f"a {title} picture"):
        return LoadedArray(path.name, path, getattr(codecs, decoder)(path.read_bytes())[np.newaxis])


def open_array(path: Path, settings: Settings) -> StoredArray:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    header = _NETPBM.match(head)
    array = _netpbm(path, header) if header else _decoded(path, head)
    array.image_channels = array.shape[3] if len(array.shape) > 3 else 1
    return array
