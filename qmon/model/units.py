"""Quantities as operators type and read them. The parsers raise ValueError."""

import math
import re
from decimal import Decimal

_QUANTITY = re.compile(
    r"\s*([-+]?(?:\d{1,3}(?:,\d{3})+|\d+(?:_\d+)*|(?=\.\d))(?:\.\d*)?(?:[eE][-+]?\d{1,3})?)\s*(\S*)\s*"
)
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "ib")
}
_SECONDS = {"": "1", "s": "1", "ns": "1e-9", "us": "1e-6", "µs": "1e-6", "μs": "1e-6", "ms": "1e-3"} | {
    "m": "60", "min": "60", "h": "3600", "d": "86400",
}  # fmt: skip
_PREFIXES = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9}


def _split(text: str) -> tuple[Decimal, str]:
    match = _QUANTITY.fullmatch(text)
    # "0,500" is a half with a decimal comma, not five hundred.
    if not match or match[1].lstrip("+-").startswith("0,"):
        raise ValueError(text)
    return Decimal(match[1].replace(",", "")), match[2]


def _scaled(number: Decimal, factor: int | str | None) -> float:
    if factor is None or not math.isfinite(value := float(number * Decimal(factor))):
        raise ValueError(number)
    return value


def parse_number(text: str) -> float:
    """`2000`, `2,000`, `2k` or `2.4e6`, with or without `Hz` or `/s`."""
    number, unit = _split(text)
    return _scaled(number, _PREFIXES.get(re.sub(r"(?i)(hz|s?/s)$", "", unit)))


def parse_count(text: str) -> int:
    if not (value := parse_number(text)).is_integer():
        raise ValueError(text)
    return int(value)


def parse_bytes(text: str) -> int:
    number, unit = _split(text)
    return int(_scaled(number, _BYTES.get(unit.lower())))


def parse_seconds(text: str) -> float:
    number, unit = _split(text)
    return _scaled(number, _SECONDS.get(unit.lower()))


def _figures(value: float) -> str:
    """Three significant figures, and never an exponent."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{Decimal(f'{value:.3g}'):f}"


def format_bytes(count: float) -> str:
    power = min(4, int(math.log2(count) // 10)) if count >= 1 else 0
    return f"{_figures(count / 1024**power)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def format_byte_rate(bytes_per_s: float) -> str:
    rounded = float(f"{bytes_per_s:.3g}")
    power = min(4, int(math.log10(rounded) // 3)) if rounded >= 1 else 0
    return f"{_figures(bytes_per_s / 1000**power)} {('B', 'kB', 'MB', 'GB', 'TB')[power]}/s"


def format_rate(per_s: float) -> str:
    return f"{_figures(per_s / 1e6)} M" if per_s >= 1e6 else _figures(per_s)


def format_ns(duration_ns: float) -> str:
    for unit, size, least in (("h", 3.6e12, 2), ("min", 6e10, 2), ("s", 1e9, 1), ("ms", 1e6, 1), ("µs", 1e3, 1)):
        if abs(duration_ns) >= size * least:
            return f"{_figures(duration_ns / size)} {unit}"
    return f"{duration_ns:.0f} ns" if duration_ns else "0 s"


def exact_number(value: float) -> str:
    return f"{value:.12g}"


def exact_hertz(hertz: float) -> str:
    unit, size = ("MHz", 1e6) if abs(hertz) >= 1e6 else ("kHz", 1e3) if abs(hertz) >= 1e3 else ("Hz", 1)
    return f"{exact_number(hertz / size)} {unit}"


def exact_bytes(count: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count % size == 0:
            return f"{count // size} {unit}"
    return f"{count} B"


def exact_seconds(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("µs", 1e-6) if 0 < seconds < 1e-3 else ("ms", 1e-3)
    return f"{exact_number(seconds / size)} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
