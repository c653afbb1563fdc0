"""The sample type, rate and tuning that radio recorders put into the names of their files."""

import re
from dataclasses import dataclass
from decimal import Decimal

from qmon.model.packing import PACKINGS
from qmon.model.samples import DTYPE_ALIASES, DTYPES
from qmon.model.settings import Settings

_TYPES = {
    **{name: name for name in (*DTYPES, *PACKINGS)},
    **DTYPE_ALIASES,
    "cfile": "cf32",  # GNU Radio
    **{"c8": "ci8", "c16": "ci16"},  # PortaPack
    # Universal Radio Hacker counts the bits of a pair.
    **{"complex": "cf32", "complex16u": "cu8", "complex16s": "ci8", "complex32u": "cu16", "complex32s": "ci16"},
}
_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_GQRX = re.compile(r"gqrx_\d{8}_\d{6}_(\d+)_(\d+)_fc")
_OSMOCOM = re.compile(r"-f(\d\.\d+e\+\d\d)-s(\d\.\d+e\+\d\d)-t\d")
_URH = re.compile(r"-(\d+(?:_\d+)?[kmg]?)hz-(\d+(?:_\d+)?[kmg]?)sps")  # with _ for the decimal point
_QUANTITY = re.compile(r"(?<![a-z\d.,])(\d+(?:\.\d+)?[kmg]?)(hz|sps|)(?![a-z\d])")
_KIWI = re.compile(r"^\d{8}t\d{6}z_(\d+)_(?:.*_)?iq\.")
_IQ_WAV = re.compile(r"(?<![a-z])(iq|baseband)(?![a-z])|^hdsdr_.*_rf\.|^sdruno_.*hz")
_AUDIO_WAV = re.compile(r"_af\.|^audio_")


@dataclass(frozen=True, slots=True)
class Named:
    """The values that a file's name gives and that the settings leave unset."""

    dtype: str | None = None
    sample_rate: float | None = None
    centre_frequency: float | None = None

    def notices(self, name: str) -> tuple[str, ...]:
        facts = [self.dtype] if self.dtype else []
        if self.sample_rate:
            facts.append(f"{self.sample_rate:,.12g} samples/s")
        if self.centre_frequency:
            facts.append(f"a centre frequency of {self.centre_frequency:,.12g} Hz")
        return (f"The name of {name} gives {', '.join(facts)}.",) if facts else ()


def _value(text: str) -> float:
    number = text.rstrip("kmg")
    return float(Decimal(number.replace("_", ".")) * _FACTORS[text[len(number) :]])


def _tuning(name: str, is_iq: bool) -> tuple[float | None, float | None]:
    """The centre frequency and the sample rate. Two different values for one of them count as none."""
    if match := _GQRX.search(name) or _OSMOCOM.search(name) or _URH.search(name):
        return _value(match[1]), _value(match[2])
    if match := _KIWI.search(name):
        return _value(match[1]), None
    found = _QUANTITY.findall(name)
    centres = {_value(text) for text, unit in found if unit == "hz"}
    rates = {_value(text) for text, unit in found if unit == "sps"}
    if is_iq:  # rtl_433 writes a bare M for the frequency and a bare k for the rate
        centres = centres or {_value(text) for text, unit in found if not unit and text.endswith("m")}
        rates = rates or {_value(text) for text, unit in found if not unit and text.endswith("k")}
    return centres.pop() if is_iq and len(centres) == 1 else None, rates.pop() if len(rates) == 1 else None


def read_name(name: str, settings: Settings) -> Named:
    name = name.lower()
    dtype = "cf32" if _GQRX.search(name) else _TYPES.get(name.rpartition(".")[2].removesuffix("_le"))
    if dtype in DTYPES and re.search(r"_\d+sps_\d+hz\.", name):  # SatDump's recordings are I/Q under any suffix
        dtype = f"c{dtype.removeprefix('c')}"
    centre, rate = _tuning(name, (settings.dtype or dtype or "").startswith("c"))
    return Named(
        None if settings.dtype else dtype,
        rate if rate and 0.001 <= rate <= 1e12 and settings.sample_rate is None else None,
        centre if centre and centre <= 1e15 and settings.centre_frequency is None else None,
    )


def wav_is_iq(name: str, is_tuned: bool) -> bool:
    """Whether a stereo WAV file holds I and Q. Recorders note the tuning in their audio recordings too."""
    return not _AUDIO_WAV.search(name.lower()) and (is_tuned or bool(_IQ_WAV.search(name.lower())))
