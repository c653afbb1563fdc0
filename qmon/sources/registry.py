"""Which source a name stands for. Each is imported only when it is opened, since some need large libraries."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from qmon.model.errors import BadInput
from qmon.model.settings import Settings
from qmon.model.source import Source


@dataclass(frozen=True, slots=True)
class SourceKind:
    module: str  # its `open_source(settings)` opens one
    title: str
    example: str
    prefixes: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()


SIMULATOR = SourceKind("sim", "Simulated digitiser", "sim")
PIPE = SourceKind("pipe", "Standard input or a named pipe", "-", prefixes=("\\\\.\\pipe\\",))
RAW = SourceKind("raw", "Raw samples", "capture.bin")
KINDS = (
    SIMULATOR,
    SourceKind("wav", "WAV file", "capture.wav", suffixes=(".wav", ".wave", ".w64", ".rf64")),
    SourceKind("npy", "NumPy file", "capture.npy", suffixes=(".npy",)),
    RAW,
    PIPE,
)


def kind_of(name: str) -> SourceKind:
    if name == "sim":
        return SIMULATOR
    if kind := next((kind for kind in KINDS if name.startswith(kind.prefixes)), None):
        return kind
    if "://" in name:
        raise BadInput(
            f"qmon has no source for {name[:80]!r}. Give one like {', '.join(kind.example for kind in KINDS)}."
        )
    path = Path(name).expanduser()
    if name == "-" or path.is_fifo() or path.is_char_device():
        return PIPE
    return next((kind for kind in KINDS if path.suffix.lower() in kind.suffixes), RAW)


def open_source(settings: Settings) -> Source:
    try:
        source: Source = import_module(f"qmon.sources.{kind_of(settings.source).module}").open_source(settings)
    except OSError as error:
        raise BadInput(
            f"Cannot open the source {settings.source}: {error.strerror or error}. Check its name."
        ) from None
    if source.info.frames == 0:
        source.close()
        raise BadInput(f"{settings.source} holds no samples. Check that it is the right file.")
    return source
