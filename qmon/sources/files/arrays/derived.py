"""Arrays that are computed from a stored one as it is read: its values scaled, or some of its rows."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.settings import FLAG, Settings, parse_as
from qmon.sources.files.arrays.stored import Box, StoredArray
from qmon.sources.files.stated import Stated

UNSCALED_REMEDY = "To play the stored numbers, use --source-options scale=false."


class DerivedArray(StoredArray):
    """Has all that is known of the stored array, and closes it."""

    def __init__(self, stored: StoredArray) -> None:
        vars(self).update({name: value for name, value in vars(stored).items() if not name.startswith("_")})
        self._stored = stored

    def whole_along(self, axis: int) -> int:
        known = len(self._stored.notices)
        whole = self._stored.whole_along(axis)
        self.notices += self._stored.notices[known:]
        return whole

    def unwritten_along(self, axis: int) -> tuple[range, ...]:
        return self._stored.unwritten_along(axis)

    def close(self) -> None:
        self._stored.close()


class Stretches(DerivedArray):
    """Some ranges of rows, joined."""

    def __init__(self, stored: StoredArray, stretches: list[range]) -> None:
        super().__init__(stored)
        self._stretches = stretches
        self._starts = list(accumulate(map(len, stretches), initial=0))
        self.shape = (self._starts[-1], *stored.shape[1:])

    def read(self, box: Box) -> NDArray[Any]:
        parts = []
        row = box[0].start
        while row < box[0].stop:
            at = bisect_right(self._starts, row) - 1
            rows = self._stretches[at][row - self._starts[at] : box[0].stop - self._starts[at]]
            parts.append(self._stored.read((slice(rows.start, rows.stop), *box[1:])))
            row += len(rows)
        return np.concatenate(parts, dtype=self.dtype)

    def whole_along(self, axis: int) -> int:
        return self.shape[axis]

    def unwritten_along(self, axis: int) -> tuple[range, ...]:
        return ()


@dataclass(frozen=True, slots=True)
class Scaling:
    """From a stored number to the value that it stands for."""

    factor: NDArray[Any]  # one, or one for each channel
    offset: NDArray[Any]
    missing: tuple[Any, ...] = ()  # numbers that stand for no value
    is_unsigned: bool = False  # netCDF's mark on a signed type

    @property
    def changes_values(self) -> bool:
        return bool((self.factor != 1).any() or self.offset.any())

    def in_words(self) -> str:
        steps = ["read as unsigned"] * self.is_unsigned
        if self.changes_values:
            factor, offset = (f"{one.item():.6g}" if one.size == 1 else "its own" for one in (self.factor, self.offset))
            steps.append(f"scaled by {factor}" + f" and offset by {offset}" * bool(self.offset.any()))
        if self.missing:
            steps.append(f"played as NaN where they are {' or '.join(f'{one:g}' for one in self.missing[:3])}")
        return ", and ".join(steps)


class _Scaled(DerivedArray):
    def __init__(self, stored: StoredArray, scaling: Scaling) -> None:
        super().__init__(stored)
        self._scaling = scaling
        is_exact_in_f32 = np.can_cast(stored.dtype, np.float32)
        needs_f64 = scaling.changes_values and np.result_type(scaling.factor, scaling.offset) != np.float32
        self.dtype = np.result_type(stored.dtype, np.float32 if is_exact_in_f32 and not needs_f64 else np.float64)
        self.bit_depth = None

    def read(self, box: Box) -> NDArray[Any]:
        scaling = self._scaling
        numbers = self._stored.read(box)
        counts = numbers.view(numbers.dtype.str.replace("i", "u")) if scaling.is_unsigned else numbers
        values = counts.astype(self.dtype)
        if scaling.changes_values:
            values *= scaling.factor[box[1]] if scaling.factor.ndim else scaling.factor
            values += scaling.offset
        for number in scaling.missing:
            np.putmask(values, numbers == number, np.nan)
        return values


def _numbers(stated: Stated, name: str) -> NDArray[Any] | None:
    """Raises ValueError for a value that is there, and is no number."""
    value = stated.get(name)
    if value is None:
        return None
    numbers: NDArray[Any] = np.asarray(value).squeeze()
    if numbers.dtype.kind not in "iuf":
        try:
            return numbers.astype(np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"its {name} is not a number") from None
    return numbers


def _first(stated: Stated, default: int, *names: str) -> NDArray[Any]:
    for name in names:
        numbers = _numbers(stated, name)
        if numbers is None:
            continue
        if numbers.ndim or not np.isfinite(numbers):
            raise ValueError(f"its {name} is not one finite number")
        return numbers
    return np.array(default, np.float32)


def _stated_scaling(array: StoredArray, own: Stated, near: Stated, field: str) -> Scaling:
    factor = _first(own, 1, "scale_factor")  # netCDF's conventions, CF
    offset = _first(own, 0, "add_offset")
    if own.get("conversion") is not None and own.get("unit") is not None:  # NWB
        factor = _first(own, 1, "conversion")
        offset = _first(own, 0, "offset")
        by_channel = _numbers(near, "channel_conversion")
        if by_channel is not None and by_channel.shape in ((), array.shape[1:]):
            factor = factor * by_channel
    elif near.text("NX_class").startswith("NX") and own.get("scale_factor") is None:
        # NeXus adds first. Its older names have no prefix, and an axis may have one of them.
        older = near.text("NX_class") == "NXdata" and near.number("scaling_factor") is not None
        factor = _first(near, 1, f"{field}_scaling_factor", *["scaling_factor"] * older)
        offset = factor * _first(near, 0, f"{field}_offset", *["offset"] * older) + offset
    elif array.dtype.kind in "iu" and near.get("YInc") is not None:  # Keysight
        factor = _first(near, 1, "YInc")
        offset = _first(near, 0, "YOrg")
    marks = (_numbers(own, name) for name in ("_FillValue", "missing_value"))
    missing = {one for numbers in marks if numbers is not None for one in numbers.flat if not np.isnan(one)}
    is_unsigned = array.dtype.kind == "i" and own.text("_Unsigned").lower() == "true"
    return Scaling(np.asarray(factor), np.asarray(offset), tuple(sorted(missing)), is_unsigned)


def wants_scale(settings: Settings) -> bool:
    return bool(parse_as(FLAG, "scale", dict(settings.source_options).get("scale", "true")))


def scaled(array: StoredArray, own: Stated, near: Stated, field: str) -> StoredArray:
    """The values that the stored numbers stand for.

    `own` are the array's attributes. `near` is what lies beside it, in a group where it is called `field`.
    """
    if array.dtype.kind not in "iufc":
        return array
    try:
        scaling = _stated_scaling(array, own, near, field)
    except ValueError as error:
        raise BadInput(f"{array.name} cannot be scaled: {error}. {UNSCALED_REMEDY}") from None
    return with_scaling(array, scaling)


def with_scaling(array: StoredArray, scaling: Scaling) -> StoredArray:
    if not scaling.in_words():
        return array
    values = _Scaled(array, scaling)
    values.notices += (f"The numbers in {array.name} are {scaling.in_words()}, as the file states. {UNSCALED_REMEDY}",)
    return values
