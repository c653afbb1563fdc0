"""The kinds of source. Each describes itself here, so that no other code looks at a source's name."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from qmon.model.camera import CameraControls
from qmon.model.samples import SampleFormat

Nature = Literal["SIMULATED", "REPLAY", "LIVE"]
STANDARD_INPUT = "-"


@dataclass(frozen=True, slots=True)
class SourceInfo:
    """What an open source has found out about its data."""

    kind: Nature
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
    bit_depth: int | None = None  # of a camera's pixels, where the camera or the file states it
    camera: CameraControls | None = None  # at the start, if exposure and gain can be set; see `CameraChanged`
    frame_interval_s: float | None = None  # that a stack of images states; it does not set the pace
    is_big_endian: bool = False  # a stream that is received so, and swapped before its upload


@dataclass(frozen=True, slots=True)
class SourceKind:
    """What is known of a source before it is opened."""

    module: str  # in `qmon.sources`; its `open_source(settings)` opens one
    title: str
    example: str
    prefix: str = ""
    nature: Nature = "LIVE"
    argument: Literal["", "file", "command", "module", "ring"] = ""  # what follows the prefix, if that reads files
    example_options: str = ""  # what the example needs beside it
    camera_options: str = ""  # an example of its source options
    runs_code: bool = False
    owns_ring: bool = False  # its own memory is the ring, so it sets the number of buffers
    gives_images: bool = False
    pauses_for_ring: bool = False  # it must be stopped to be given new buffers
    loss_unit: str = "packet"  # of what is lost upstream

    @property
    def is_live(self) -> bool:
        return self.nature == "LIVE"


SIMULATOR = SourceKind("sim", "Simulated digitiser", "sim", nature="SIMULATED")
FILE = SourceKind("files.formats", "A file", "capture.wav", nature="REPLAY", argument="file")
PIPE = SourceKind("processes.pipe", "Standard input or a named pipe", STANDARD_INPUT)
UNKNOWN = SourceKind("", "Unknown", "")
# The first whose prefix fits is taken.
KINDS = (
    SIMULATOR,
    FILE,
    PIPE,
    SourceKind(
        "processes.command",
        "A program's output",
        "cmd:rtl_sdr -s 2048000 -",
        "cmd:",
        argument="command",
        example_options="dtype=cu8,sample-rate=2048000",
        runs_code=True,
    ),
    SourceKind("processes.shared_ring", "Shared-memory ring", "shm:cam1", "shm:", argument="ring", owns_ring=True),
    SourceKind("network.udp", "UDP", "udp://127.0.0.1:5000", "udp://"),
    SourceKind("network.zeromq", "ZeroMQ", "zmq+tcp://127.0.0.1:5555", "zmq+", loss_unit="message"),
    SourceKind("instruments.spead", "SPEAD stream", "spead://127.0.0.1:7148", "spead://", loss_unit="heap"),
    SourceKind(
        "instruments.micromanager",
        "Micro-Manager camera",
        "mm:demo",
        "mm:",
        argument="file",
        example_options="source-options=exposure=10ms",
        camera_options="exposure=20ms,Binning=2",
        runs_code=True,
        gives_images=True,
    ),
    SourceKind(
        "instruments.gentl",
        "GenICam camera",
        "gentl:demo",
        "gentl:",
        argument="file",
        camera_options="exposure=20ms,Width=1024",
        runs_code=True,
        gives_images=True,
    ),
    SourceKind(
        "instruments.plugin",
        "A digitiser's plug-in",
        "py:qmon.mock_card:MockCard",
        "py:",
        argument="module",
        runs_code=True,
        pauses_for_ring=True,
    ),
    SourceKind("simulated.camera", "Simulated camera", "sim:camera", "sim:camera", "SIMULATED", gives_images=True),
    SourceKind("simulated.oct", "Simulated OCT system", "sim:oct", "sim:oct", "SIMULATED", gives_images=True),
    SourceKind("simulated.radio", "Simulated radio", "sim:radio", "sim:radio", "SIMULATED"),
    SourceKind("simulated.pulses", "Simulated pulse digitiser", "sim:pulses", "sim:pulses", "SIMULATED"),
    SourceKind("peer_sim", "Simulated peer-to-peer card", "sim:peer", "sim:", "SIMULATED"),
)
_HARMLESS = ("mm:demo",)  # it loads only the adapters that come with qmon


def kind_named(source: str) -> SourceKind:
    """By the name alone, so it serves for another computer's source too. A named pipe passes for a file."""
    if source == SIMULATOR.example:
        return SIMULATOR
    if source == STANDARD_INPUT or names_a_windows_pipe(source):
        return PIPE
    for kind in KINDS:
        is_whole_name = kind.prefix == kind.example
        if kind.prefix and (source == kind.prefix if is_whole_name else source.startswith(kind.prefix)):
            return kind
    return UNKNOWN if "://" in source else FILE


def kind_of(source: str) -> SourceKind:
    """For a source on this computer."""
    kind = kind_named(source)
    if kind is FILE:
        path = Path(source).expanduser()
        if path.is_fifo() or path.is_char_device():
            return PIPE
    return kind


def runs_code(source: str) -> bool:
    return kind_named(source).runs_code and source not in _HARMLESS


def names_a_windows_pipe(source: str) -> bool:
    r"""Whether the name is like \\.\pipe\NAME. Never stat or resolve one: that connects to the pipe and uses it up."""
    path = source.replace("/", "\\") if sys.platform == "win32" else source
    return bool(re.match(r"(?i)\\\\[^\\]+\\pipe\\", path))


def names_a_file(source: str) -> bool:
    """Whether the source is a path that is safe to stat and resolve."""
    return kind_named(source) is FILE
