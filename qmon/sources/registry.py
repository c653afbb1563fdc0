"""Which source a name stands for. Each is imported only when it is opened, since some need large libraries."""

import os
import re
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path

from qmon.model.errors import BadInput
from qmon.model.settings import Settings
from qmon.model.source_kinds import names_a_file, names_a_windows_pipe
from qmon.sources.interface.source import Replay, Source


@dataclass(frozen=True, slots=True)
class SourceKind:
    module: str  # its `open_source(settings)` opens one
    title: str
    example: str
    prefixes: tuple[str, ...] = ()
    example_options: str = ""  # what the example needs beside it


SIMULATOR = SourceKind("sim", "Simulated digitiser", "sim")
PIPE = SourceKind("processes.pipe", "Standard input or a named pipe", "-")
FILE = SourceKind("files.formats", "A file", "capture.wav")
SIMULATED_PEER = SourceKind("peer_sim", "Simulated peer-to-peer card", "sim:peer", prefixes=("sim:",))
KINDS = (
    SIMULATOR,
    FILE,
    PIPE,
    SourceKind(
        "processes.command",
        "A program's output",
        "cmd:rtl_sdr -s 2048000 -",
        ("cmd:",),
        "dtype=cu8,sample-rate=2048000",
    ),
    SourceKind("processes.shared_ring", "Shared-memory ring", "shm:cam1", prefixes=("shm:",)),
    SourceKind("network.udp", "UDP", "udp://127.0.0.1:5000", prefixes=("udp://",)),
    SourceKind("network.zeromq", "ZeroMQ", "zmq+tcp://127.0.0.1:5555", prefixes=("zmq+",)),
    SourceKind("instruments.spead", "SPEAD stream", "spead://127.0.0.1:7148", prefixes=("spead://",)),
    SourceKind("instruments.micromanager", "Micro-Manager camera", "mm:demo", ("mm:",), "source-options=exposure=10ms"),
    SourceKind("instruments.gentl", "GenICam camera", "gentl:demo", prefixes=("gentl:",)),
    SourceKind("instruments.plugin", "A digitiser's plug-in", "py:qmon.mock_card:MockCard", prefixes=("py:",)),
    SourceKind("simulated.camera", "Simulated camera", "sim:camera", prefixes=("sim:camera",)),
    SourceKind("simulated.oct", "Simulated OCT system", "sim:oct", prefixes=("sim:oct",)),
    SourceKind("simulated.radio", "Simulated radio", "sim:radio", prefixes=("sim:radio",)),
    SIMULATED_PEER,
)


def kind_of(name: str) -> SourceKind:
    if name == "sim":
        return SIMULATOR
    if name == "-" or names_a_windows_pipe(name):
        return PIPE
    if name.startswith("sim:"):
        return next((kind for kind in KINDS if kind.example == name), SIMULATED_PEER)
    if kind := next((kind for kind in KINDS if name.startswith(kind.prefixes)), None):
        return kind
    if "://" in name:
        raise BadInput(
            f"qmon has no source for {name[:80]!r}. Give one like {', '.join(kind.example for kind in KINDS)}."
        )
    path = Path(name).expanduser()
    return PIPE if path.is_fifo() or path.is_char_device() else FILE


def _likely_source(name: str) -> str | None:
    """The source that was probably meant by a name that is no file."""
    if match := re.fullmatch(r"(?i)(udp|spead|zmq\+tcp|zmq)?[:/]*((?:[\w.-]+|\[[\w:]+\]):\d+)", name):
        scheme = (match[1] or "udp").lower()
        return f"{'zmq+tcp' if scheme == 'zmq' else scheme}://{match[2]}"
    simulated = [kind.example for kind in KINDS if kind.example.startswith("sim")]
    if f"sim:{name}" in simulated:
        return f"sim:{name}"
    if Path(name).suffix:
        return None
    return next(iter(get_close_matches(name.lower(), simulated, n=1, cutoff=0.66)), None)


def open_source(settings: Settings) -> Source:
    try:
        source: Source = import_module(f"qmon.sources.{kind_of(settings.source).module}").open_source(settings)
    except OSError as error:
        is_no_file = names_a_file(settings.source) and not os.path.lexists(Path(settings.source).expanduser())
        likely = _likely_source(settings.source) if is_no_file else None
        advice = f"Did you mean {likely}?" if likely else "Check its name."
        raise BadInput(f"Cannot open the source {settings.source}: {error.strerror or error}. {advice}") from None
    if isinstance(source, Replay) and source.info.frames == 0:
        source.close()
        raise BadInput(f"{settings.source} holds no samples. Check that it is the right file.")
    return source
