"""Clock times, as loggers and recorders write them."""

import re
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

_DAY_S = 86400
_CLOCK = re.compile(r"(?i)(?:.{0,30}\d,?[ T]+)?(\d+):([0-5]\d):([0-6]\d(?:\.\d+)?) *([AP]M)?")


def clock_seconds(cell: str) -> float:
    """Since 1970 if it has an ISO 8601 date, and else since midnight: 01/02 may be either month. NaN for other text."""
    cell = cell.strip()
    if cell[4:5] == "-":
        try:
            time = datetime.fromisoformat(cell)
        except ValueError:
            return np.nan
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    match = _CLOCK.fullmatch(cell)
    if match is None:
        return np.nan
    hours = int(match[1])
    if match[4]:
        hours = hours % 12 + 12 * (match[4].upper() == "PM")
    return 3600 * hours + 60 * int(match[2]) + float(match[3])


def past_midnight(clock_s: NDArray[np.float64]) -> NDArray[np.float64]:
    """Lets times of day run on into the next."""
    if not clock_s.max() < _DAY_S:
        return clock_s
    days = np.cumsum(np.diff(clock_s, prepend=clock_s[0]) < -_DAY_S / 2)
    return np.asarray(clock_s + _DAY_S * days)
