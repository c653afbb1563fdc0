"""The settings that an instrument notes above or beside its table."""

import re

from qmon.sources.files.arrays.text_dialect import number
from qmon.sources.files.stated import Stated
from qmon.sources.files.units import hertz_in, seconds_in

_KEYS = {
    "sample_interval": r"sampl\w+[ _]?(interval|period)|x?increment|delta_x|tinc|hresolution",
    "sample_rate": r"sampl\w+[ _]?(rate|frequency)|fs",
    "centre_frequency": r"cent(er|re)[ _]?freq(uency)?",
    "IQ_centre_frequency": r"IQ_centerFrequency",
}
_PATTERNS = {name: re.compile(rf"(?i)[#;%]? *({key})(?![a-z])") for name, key in _KEYS.items()}
_VALUE = re.compile(r"(?:\w+: *)?([-+]?[\d.]+(?:[eE][-+]?\d+)?) *((?:[^\W\d]|\ufffd)\S*)?")
_UNIT_AFTER_NAME = re.compile(r" *(?:[(\[]|in |_)([^)\]=:]+)")
_PREFIX = re.compile(r"[kMGmuµμ\ufffdnp]")


def _unit(name: str, after_value: str | None, after_name: str, later_cells: list[str]) -> str:
    """It may follow the value or the name, or have the next cell, unless another setting begins there."""
    if after_value and _PREFIX.fullmatch(after_value):
        return after_value + ("s" if name == "sample_interval" else "Hz")
    if after_value:
        return after_value
    if match := _UNIT_AFTER_NAME.match(after_name):
        return match[1].strip()
    cell, following = [*later_cells, "", ""][:2]
    is_unit = seconds_in(cell) or hertz_in(cell) or (cell.isalpha() and not following)
    return cell if is_unit else ""


def _setting(name: str, remarks: list[list[str]]) -> dict[str, float | str]:
    """Its value is after its name in the same cell, in the next cell, or as Rigol writes it in the cell below."""
    for cells, next_cells in zip(remarks, [*remarks[1:], []], strict=True):
        for at, cell in enumerate(cells):
            key = _PATTERNS[name].match(cell)
            if key is None:
                continue
            after_name = cell[key.end() :]
            rest = re.split(r"[=:)\]]", after_name)[-1]
            for text in (rest, *cells[at + 1 : at + 2], *next_cells[at : at + 1]):
                match = _VALUE.fullmatch(text.strip())
                if match and (value := number(match[1])) and value > 0:
                    return {name: value, f"{name}_units": _unit(name, match[2], after_name, cells[at + 2 :])}
    return {}


def read_settings(name: str, remarks: list[list[str]]) -> Stated:
    found = [_setting(key, remarks) for key in _KEYS]
    if found[0]:  # an interval is exact where an instrument rounds its rate, or gives that from before decimation
        del found[1]
    units = {cells[0]: cells[1] for cells in remarks if len(cells) > 1 and cells[0].lower().endswith("units")}
    return Stated(name, *found, units)
