"""The rate and tuning that a file states in attributes, properties or variables, under their usual names."""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qmon.sources.files.arrays.stored import as_text
from qmon.sources.files.units import hertz_in, seconds_in, words

_RATES = (
    *("sample_rate", "fs", "Fs", "sampling_rate", "samp_rate", "sampling_frequency", "sample_frequency", "srate"),
    *("imSampRate", "niSampRate", "obSampRate"),  # SpikeGLX
)
_INTERVALS = (
    *("Xspacing", "dt", "XInc", "XDelta", "Tinterval", "wf_increment", "x_increment"),
    *("sample_interval", "sampling_interval", "sample_period", "sampling_period"),
)
_INTERVAL_UNITS = ("wf_xunit_string", "horizontal_units", "XUnits", "Xunits")
_CENTRES = ("centre_frequency", "center_frequency", "centre_freq", "center_freq", "InputCenter")
_WITH_UNIT = re.compile(r"([-+]?\d*\.?\d+(?:[eE][-+]?\d+)?) *([^\W\d]\D*)")
_UNREADABLE = (OSError, KeyError, TypeError, ValueError, RuntimeError)

Factor = Callable[[str], float | None]  # of a unit, or None if it is unknown


def _key(name: str) -> str:
    """`sampleInterval` is `sample_interval`. But `FS` may be a full scale, and `dT` a difference of temperature."""
    return "".join(words(name)).lower() if len(name) > 3 else name


class Stated:
    """Named values from several places in a file, of which the nearest to the samples comes first."""

    def __init__(self, name: str, *places: Mapping[str, Any]) -> None:
        self.notices: tuple[str, ...] = ()  # of the values that could not be used
        self._name = name
        self._found: dict[str, tuple[Mapping[str, Any], str]] = {}
        for place in reversed(places):
            self._found |= {_key(own): (place, own) for own in place if isinstance(own, str)}

    def get(self, name: str) -> Any:
        if found := self._found.get(_key(name)):
            with contextlib.suppress(*_UNREADABLE):
                return found[0][found[1]]
        return None

    def text(self, *names: str) -> str:
        """Of the first of these that has any."""
        return next(filter(None, (as_text(self.get(name)).strip() for name in names)), "")

    def number(self, name: str) -> float | None:
        with contextlib.suppress(TypeError, ValueError):
            return float(np.asarray(self.get(name)).item())
        return None

    def _unit_in_name(self, name: str, factor_of: Factor) -> tuple[str, str]:
        """The file's own name for a quantity, which may end with a unit as `dt_ns` does, and that unit."""
        key = _key(name)
        if key not in self._found:
            for _, own in (found for other, found in self._found.items() if other.startswith(key)):
                quantity, _, unit = own.rpartition("_")
                if _key(quantity) == key and factor_of(unit):
                    return own, unit
        return name, ""

    def _quantity(self, names: tuple[str, ...], factor_of: Factor, other_unit: str = "") -> float | None:
        for usual_name in names:
            name, unit = self._unit_in_name(usual_name, factor_of)
            value = self.number(name)
            if value is None and (written := _WITH_UNIT.fullmatch(self.text(name))):
                value = float(written[1])
                unit = written[2]
            if not value:
                continue
            unit = unit or self.text(f"{name}_units", f"{name}_unit") or other_unit
            factor = factor_of(unit) if unit else 1.0
            if factor is None:
                self.notices += (f"{self._name} gives {name} in the unknown unit {unit[:40]!r}, so that is ignored.",)
            elif 1e-15 <= value * factor <= 1e15:
                return float(f"{value * factor:.15g}")
        return None

    @property
    def time_unit(self) -> str:
        return self.text(*_INTERVAL_UNITS)

    def unit_of_times(self, name: str) -> str:
        return self.text(f"{name}_units", f"{name}_unit") or self.time_unit

    def sample_rate(self) -> float | None:
        rate = self._quantity(_RATES, hertz_in)
        if rate is None:
            interval = self._quantity(_INTERVALS, seconds_in, self.time_unit)
            rate = interval and float(f"{1 / interval:.12g}")
        return usable_rate(rate)

    def centre_frequency(self) -> float | None:
        return self._quantity(_CENTRES, hertz_in)


def usable_rate(rate: float | None) -> float | None:
    return rate if rate and 0.001 <= rate <= 1e12 else None
