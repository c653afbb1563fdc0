"""The channels of one group of a TDMS file, scaled as the file says."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from nptdms import TdmsFile
from nptdms.log import log_manager
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.settings import Settings
from qmon.sources.files.arrays.axes import note_channels, note_stated, note_times, time_axis
from qmon.sources.files.arrays.derived import UNSCALED_REMEDY, wants_scale
from qmon.sources.files.arrays.stored import Box, StoredArray, choose, listing, opening, reading
from qmon.sources.files.sample_format import is_sample_type
from qmon.sources.files.stated import Stated
from qmon.sources.files.units import names_time
from qmon.sources.interface.library_warnings import LibraryWarnings

for _logger in log_manager.loggers.values():  # their warnings become notices, and would be printed as well
    _logger.removeHandler(log_manager.console_handler)


class _Channels(StoredArray):
    def __init__(self, name: str, path: Path, channels: list[Any], applies_scale: bool, opened: ExitStack) -> None:
        self._channels = channels
        self._applies_scale = applies_scale
        self._opened = opened
        shape = (min(map(len, channels)), len(channels))
        types = [one.dtype if applies_scale else self._column(one, 0, 1).dtype for one in channels]
        super().__init__(name, path, shape, np.result_type(*types))

    def _column(self, channel: Any, first: int, count: int) -> NDArray[Any]:
        values = channel.read_data(first, count, scaled=self._applies_scale)
        if isinstance(values, dict):  # DAQmx keeps its numbers by scaler
            [values] = values.values()
        return np.asarray(values)

    def read(self, box: Box) -> NDArray[Any]:
        with reading(self.name):
            columns = [self._column(one, box[0].start, box[0].stop - box[0].start) for one in self._channels[box[1]]]
            return np.stack(columns, axis=1, dtype=self.dtype)

    def close(self) -> None:
        self._opened.close()


def _unknown_scales(file: Any) -> dict[str, str]:
    """By the channel's path. npTDMS warns when it first meets one, and then gives the stored numbers."""
    unknown = {}
    for group in file.groups():
        for channel in group.channels():
            with LibraryWarnings().listening() as heard:
                _ = channel.dtype
            if heard.texts:
                unknown[channel.path] = heard.texts[0]
    return unknown


def _choose(name: str, file: Any, wanted: str | None) -> tuple[str, list[Any], tuple[str, ...]]:
    groups = {
        group.name: channels
        for group in file.groups()
        if (channels := [one for one in group.channels() if len(one) and is_sample_type(one.dtype)])
    }
    for group, channels in groups.items():
        for channel in channels:
            if wanted == f"{group}/{channel.name}":
                return wanted, [channel], ()
    sizes = {group: sum(map(len, channels)) for group, channels in groups.items()}
    if wanted and wanted not in groups:
        sizes |= {f"{group}/{one.name}": len(one) for group, channels in groups.items() for one in channels}
    group, notices = choose(name, sizes, wanted, "group")
    channels = [one for one in groups[group] if not names_time(one.name)] or groups[group]
    if left_out := [one.name for one in file[group].channels() if len(one) and not any(one is c for c in channels)]:
        notices += (f"{name} has channels of times or text, which are left out: {listing(left_out)}.",)
    return group, channels, notices


def _note_axes(array: StoredArray, file: Any, channels: list[Any]) -> None:
    group = file[channels[0].group_name]
    note_stated(array, Stated(array.name, channels[0].properties, group.properties, file.properties))
    note_channels(array)
    for other in group.channels():
        is_time = other.dtype.kind == "M" or (other.dtype.kind in "iuf" and names_time(other.name))
        if is_time and other is not channels[0] and time_axis(array, len(other)) == 0:
            unit = Stated(array.name, other.properties).text("unit_string", "NI_UnitDescription")
            note_times(array, 0, other.name, other[:], unit)
            return


def open_array(path: Path, settings: Settings) -> StoredArray:
    applies_scale = wants_scale(settings)
    with ExitStack() as stack, opening(path.name, "a TDMS file"):
        # Given a file object, npTDMS ignores the .tdms_index, which is out of date after a crash.
        file = TdmsFile.open(stack.enter_context(path.open("rb")))
        unknown_scales = _unknown_scales(file)
        key, channels, notices = _choose(path.name, file, dict(settings.source_options).get("dataset"))
        name = f"{path.name}:{key}"
        for channel in channels:
            if applies_scale and channel.path in unknown_scales:
                raise BadInput(
                    f"The channel {channel.name[:80]} of {path.name} cannot be scaled: "
                    f"npTDMS says {unknown_scales[channel.path]!r}. {UNSCALED_REMEDY}"
                )
        is_cut = file.file_status.incomplete_final_segment
        lengths = {len(one) for one in channels}
        rates = {Stated(name, one.properties).sample_rate() for one in channels}
        if len(rates) > 1 or (len(lengths) > 1 and not is_cut):
            raise BadInput(
                f"The channels of {name} differ in length or rate. Choose one with --source-options dataset=NAME "
                f"from: {listing([f'{key}/{one.name}' for one in channels])}."
            )
        opened = ExitStack()
        array = _Channels(name, path, channels, applies_scale, opened)
        array.notices += notices
        _note_axes(array, file, channels)
        opened.push(stack.pop_all())
    if is_cut:
        array.is_damaged = True
        array.notices += (f"{name} is cut short. The {min(lengths):,} frames that it holds are played.",)
    return array
