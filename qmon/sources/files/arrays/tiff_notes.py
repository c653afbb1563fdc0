"""What a TIFF file states about its values and its times, in the dialects of the usual programs."""

import contextlib
import re
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC

from qmon.model.errors import BadInput
from qmon.sources.files.arrays.derived import UNSCALED_REMEDY, Scaling
from qmon.sources.files.units import seconds_in

_PLAIN_VALUES = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_JPEG = (6, 7, 33007, 34892)  # which is decoded to red, green and blue
_MEANINGS = {
    PHOTOMETRIC.MINISWHITE: "is meant to be shown with 0 as white",
    PHOTOMETRIC.PALETTE: "has a palette of colours",
}
_IMAGEJ_LINE, _IMAGEJ_NO_FUNCTION = 0, 20
_NUMBER = r"(\d[\d.eE+-]*)"


def colour_notices(name: str, page: Any) -> tuple[str, ...]:
    """Such marks say how to show the values. What was measured is what is stored."""
    photometric = page.photometric
    is_decoded = photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG
    if photometric in _PLAIN_VALUES or is_decoded or "PhotometricInterpretation" not in page.tags:
        return ()
    meaning = _MEANINGS.get(photometric, f"has the colours {getattr(photometric, 'name', photometric)}")
    return (f"{name} {meaning}. Its values play as they are stored.",)


def calibration(name: str, file: Any) -> Scaling | None:
    """ImageJ's, with which it also stores signed 16-bit pixels."""
    stated = file.imagej_metadata or {}
    function = stated.get("cf", _IMAGEJ_NO_FUNCTION)
    if function == _IMAGEJ_NO_FUNCTION or file.pages.first.dtype.kind not in "iu":
        return None
    if function != _IMAGEJ_LINE:
        raise BadInput(f"{name} has a calibration curve of ImageJ's, which qmon does not apply. {UNSCALED_REMEDY}")
    return Scaling(np.array(stated["c1"], np.float32), np.array(stated["c0"], np.float32))


def _imagej_interval(file: Any) -> float:
    stated = file.imagej_metadata
    unit = str(stated.get("tunit", "s")).replace("\\u00B5", "µ")
    return float(stated["finterval"] * seconds_in(unit))


def _ome_interval(file: Any) -> float:
    (increment,) = set(re.findall(rf'\bTimeIncrement="{_NUMBER}"', file.ome_metadata))
    unit = re.search(r'\bTimeIncrementUnit="([^"]*)"', file.ome_metadata)
    return float(increment) * (seconds_in(unit[1] if unit else "s") or 0)


def _micromanager_interval(file: Any) -> float:
    return float(file.micromanager_metadata["Summary"]["Interval_ms"]) / 1000


def _scanimage_interval(file: Any) -> float:
    text = f"{file.pages.first.software}\n{file.pages.first.description}"
    (rate,) = set(re.findall(rf"\.(?:scanFrameRate|acq\.frameRate) ?= ?{_NUMBER}", text))
    averaged = re.search(r"\.(?:logAverageFactor|numAvgFramesSave) ?= ?(\d+)", text)
    return int(averaged[1] if averaged else 1) / float(rate)


def _metamorph_interval(file: Any) -> float:
    steps_ms = np.diff(file.stk_metadata["TimeCreated"].astype(np.int64))
    return float(np.median(steps_ms)) / 1000 if len(steps_ms) else 0


def _lsm_interval(file: Any) -> float:
    return float(file.lsm_metadata["TimeIntervall"])


_INTERVALS = {
    "scanimage": _scanimage_interval,
    "lsm": _lsm_interval,
    "stk": _metamorph_interval,
    "micromanager": _micromanager_interval,
    "ome": _ome_interval,
    "imagej": _imagej_interval,
}


def frame_interval_s(file: Any) -> float | None:
    """The time from one frame to the next, if the file states one."""
    for dialect, read in _INTERVALS.items():
        if getattr(file, f"is_{dialect}"):
            with contextlib.suppress(KeyError, TypeError, ValueError, ZeroDivisionError):  # it states none
                if 1e-12 <= (interval_s := read(file)) <= 1e9:
                    return float(f"{interval_s:.9g}")
    return None
