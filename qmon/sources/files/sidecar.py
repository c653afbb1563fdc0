"""The text of `key=value` lines that SpikeGLX and PortaPack write beside a file of raw samples."""

from dataclasses import dataclass, replace
from pathlib import Path

from qmon.model.errors import BadInput
from qmon.model.settings import Settings
from qmon.model.units import counted
from qmon.sources.files.stated import Stated

_SUFFIXES = (".meta", ".TXT", ".txt")
_MOST_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Sidecar:
    files: tuple[Path, ...] = ()  # its own, if there is one
    dtype: str | None = None
    channels: int | None = None
    sample_rate: float | None = None
    centre_frequency: float | None = None
    nbytes: int = 0  # of the samples, if it says

    def completing(self, settings: Settings) -> Settings:
        return replace(
            settings,
            dtype=settings.dtype or self.dtype,
            channels=settings.channels or self.channels,
            sample_rate=settings.sample_rate or self.sample_rate,
            centre_frequency=settings.centre_frequency or self.centre_frequency,
        )

    def notices(self) -> tuple[str, ...]:
        facts = [counted(self.channels, "channel")] if self.channels else []
        if self.sample_rate:
            facts.append(f"{self.sample_rate:,.12g} samples/s")
        if self.centre_frequency:
            facts.append(f"a centre frequency of {self.centre_frequency:,.12g} Hz")
        return tuple(f"{path.name} gives {', '.join(facts)}." for path in self.files)


def _read(path: Path) -> Sidecar | None:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line.partition("=") for line in file.read(_MOST_BYTES).splitlines()]
    stated = Stated(path.name, {key.strip(): value for key, equals, value in lines if equals})
    count = stated.text("nSavedChans")
    if count and not (count.isascii() and count.isdecimal() and len(count) < 9 and int(count)):
        raise BadInput(f"{path.name} gives nSavedChans as {count[:40]!r}. Correct that line.")
    size = stated.text("fileSizeBytes")
    sidecar = Sidecar(
        (path,),
        "i16" if count else None,
        int(count) if count else None,
        stated.sample_rate(),
        stated.centre_frequency(),
        int(size) if size.isdecimal() and len(size) < 20 else 0,
    )
    return sidecar if sidecar.channels or sidecar.sample_rate else None


def read_sidecar(samples: Path) -> Sidecar:
    for suffix in _SUFFIXES:
        path = samples.with_suffix(suffix)
        if path != samples and path.is_file() and (sidecar := _read(path)):
            return sidecar
    return Sidecar()
