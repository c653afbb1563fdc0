"""The mean of an array over the next good records, added up on the device so that it costs the host nothing."""

from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from qmon.engine.opencl.devices import Device
from qmon.engine.opencl.waits import is_complete
from qmon.engine.pipeline.chain import Chain
from qmon.engine.pipeline.shared import SharedArrays
from qmon.engine.pipeline.tables import GivenTable
from qmon.model.arrays import Table
from qmon.model.errors import BadInput
from qmon.model.files import KERNELS, read_text
from qmon.model.trace import NONE
from qmon.model.units import counted
from qmon.workloads.ready.program import c_type

_WANTED_ITEMS = 1 << 16
_GROUP = 256  # so that the driver finds a good work-group size
_SOURCES = ("stages/common", "stages/wide", "stages/totals", "capture")
_TOTAL = np.dtype([("sum", "<f4"), ("residual", "<f4"), ("values", "<u8")])
_DEAD = 0.01  # of the median response


def flat_field_gain(response: NDArray[Any]) -> NDArray[Any]:
    """The gain that brings each pixel to the mean response. A dead pixel gets 0, so that its noise is not amplified."""
    finite = response[np.isfinite(response)]
    median = float(np.median(finite)) if finite.size else 0.0
    if median <= 0 or np.mean(finite <= 0) > 0.25:
        raise BadInput("The flat field is no brighter than the dark frame. Light the sensor evenly, and capture again.")
    is_live = np.isfinite(response) & (response > _DEAD * median)
    gain = np.zeros_like(response)
    gain[is_live] = response[is_live].mean() / response[is_live]
    return gain


class Capture:
    """A background thread creates it and reads the mean. In between, the scheduler passes it each complete chain."""

    def __init__(self, device: Device, table: Table, records: int) -> None:
        assert table.captures is not None
        self.table, self.records, self._left = table, records, records
        self._source, self._rows = table.captures.name, table.captures.size // table.array.size  # in a record
        self._size = table.array.nbytes // 4
        self._parts = max(1, min(self._rows, _WANTED_ITEMS // self._size))
        self._items = -(-self._size * self._parts // _GROUP) * _GROUP
        value = np.zeros(0, table.captures.dtype).real.dtype.name
        split = {"float32": "split_float", "float64": "split_bits"}.get(value, "split_long")
        code = "".join(read_text(KERNELS / f"{name}.cl") for name in _SOURCES)
        program = device.own_program("capture", code, f"-DVALUE={c_type(value)}", f"-DSPLIT={split}")
        self._kernel, self._queue = cl.Kernel(program, "capture"), device.queue(profiling=False)
        self._sums = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, _TOTAL.itemsize * self._size * self._parts)
        cl.enqueue_fill_buffer(self._queue, self._sums, np.zeros(1, np.float32), 0, self._sums.size)
        self._add(cl.Buffer(device.context, cl.mem_flags.READ_WRITE, 8), 0).wait()  # a first launch compiles
        self._event: cl.Event | None = None

    @property
    def is_done(self) -> bool:
        return not self._left and self._event is None

    @property
    def percent(self) -> int:
        return 100 * (self.records - self._left) // self.records

    def has_seen(self, chain: Chain) -> bool:
        """Whether the chain's result may be collected. Its workspace stays in use until its records are summed."""
        if self._event is not None:
            if not is_complete(self._event):
                return False
            self._event = None
        elif chain.block.spoiled_ns == NONE and (records := min(self._left, chain.block.count)):
            self._event = self._add(chain.workspace.memory[self._source], records, chain.events)
            self._left -= records
        return self._event is None

    def result(self, shared: SharedArrays) -> GivenTable:
        records = counted(self.records, "record")
        if not self.table.is_flat_field:
            return GivenTable(np.nan_to_num(self._mean()), f"the mean of {records}")
        dark = shared.table(self.table.dark) if self.table.dark else 0
        return GivenTable(flat_field_gain(self._mean() - dark), f"the flat field of {records}")

    def _mean(self) -> NDArray[Any]:
        """In double precision, and NaN where no value was finite."""
        totals = np.empty((self._parts, self._size), _TOTAL)
        cl.enqueue_copy(self._queue, totals, self._sums)
        total = totals["sum"].sum(axis=0, dtype=np.float64) + totals["residual"].sum(axis=0, dtype=np.float64)
        with np.errstate(invalid="ignore"):
            mean: NDArray[Any] = total / totals["values"].sum(axis=0)
        is_complex = self.table.array.dtype == "complex64"
        return (mean.view(np.complex128) if is_complex else mean).reshape(self.table.array.shape)

    def _add(self, values: cl.Buffer, records: int, after: list[cl.Event] | None = None) -> cl.Event:
        rows, size, parts = np.uint64(records * self._rows), np.uint32(self._size), np.uint32(self._parts)
        for index, argument in enumerate((values, self._sums, rows, size, parts)):
            self._kernel.set_arg(index, argument)
        event = cl.enqueue_nd_range_kernel(self._queue, self._kernel, (self._items,), None, None, after)
        self._queue.flush()
        return event
