"""The kinds of source."""

import re
import sys
from dataclasses import dataclass
from typing import Literal

from qmon.model.samples import SampleFormat


@dataclass(frozen=True, slots=True)
class SourceInfo:
    kind: Literal["SIMULATED", "REPLAY", "LIVE"]
    name: str
    format: SampleFormat
    sample_rate: float | None
    frames: int | None = None  # of a file
    notices: tuple[str, ...] = ()
    centre_frequency: float | None = None
    peer: bool = False  # it writes into device memory itself, so the host never sees its data
    record_frames: int | None = None  # where the source itself sets the size of a record, as for a shot or an image
    shape: tuple[int, ...] = ()  # rows and columns, where a record is one image
    rate_is_inferred: bool = False  # then `sample_rate` labels the axes, and does not set the pace


def runs_code(source: str) -> bool:
    return source.startswith(("cmd:", "py:", "gentl:", "mm:")) and source != "mm:demo"


def names_a_windows_pipe(source: str) -> bool:
    r"""Whether the name is like \\.\pipe\NAME. Never stat or resolve one: that connects to the pipe and uses it up."""
    path = source.replace("/", "\\") if sys.platform == "win32" else source
    return bool(re.match(r"(?i)\\\\[^\\]+\\pipe\\", path))


def names_a_file(source: str) -> bool:
    """Whether the source is a path that is safe to stat and resolve."""
    if source in ("sim", "-") or "://" in source or source.startswith(("sim:", "shm:", "mm:")):
        return False
    return not (runs_code(source) or names_a_windows_pipe(source))
