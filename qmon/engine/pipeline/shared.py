"""The device memory that all chains share: tables, the ready stages' constants, and state."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from qmon.engine.opencl.devices import Device
from qmon.engine.pipeline.stages import DeviceMemory
from qmon.engine.pipeline.tables import GivenTables, in_use, table_values
from qmon.model.plan import Plan
from qmon.workloads.ready.constants import make_constant, table_of


@dataclass(slots=True, eq=False)
class StateArray:
    memory: cl.Buffer
    records: int = 0  # how many have been processed with this state


class SharedArrays:
    """One build's shared arrays. Unchanged arrays reuse the previous build's memory.

    The host never refills an array. A new table or a reset gets new memory, which chains use from one record on.
    """

    def __init__(
        self, device: Device, plan: Plan, given: GivenTables, before: "SharedArrays | None", keeps_state: bool
    ) -> None:
        self._device = device
        self._queue: cl.CommandQueue = before._queue if before else device.queue(profiling=False)  # slow to make
        self.kept = given  # with those that are set aside
        self.given = in_use(given)
        self.tables = {table.array.name: table for table in plan.tables}
        self.state: dict[str, StateArray] = {}
        self.memory: DeviceMemory = {}
        self._constants: dict[object, cl.Buffer] = {}  # keyed by everything that their values depend on
        known = before._constants if before else {}
        keys: dict[str, object] = {name: (table, self.given.get(name)) for name, table in self.tables.items()}
        for name, recipe in plan.constants.items():
            keys[name] = (recipe, keys.get(table_of(recipe) or ""))
        for name, key in keys.items():
            if key not in self._constants:
                self._constants[key] = known[key] if key in known else self._filled(self._values(plan, name))
            self.memory[name] = self._constants[key]
        for name, nbytes in plan.state.items():
            old = before.state.get(name) if before and keeps_state else None
            self.state[name] = old if old and old.memory.size == nbytes else StateArray(self._zeros(nbytes))
            self.memory[name] = self.state[name].memory

    def table(self, name: str) -> NDArray[Any]:
        return table_values(self.tables[name], self.given.get(name))

    def for_warming_up(self) -> DeviceMemory:
        """The same arrays with temporary state, so that the warm-up leaves the real state alone."""
        return self.memory | {name: self._zeros(array.memory.size) for name, array in self.state.items()}

    def _values(self, plan: Plan, name: str) -> NDArray[Any]:
        if name in self.tables:
            return self.table(name).astype(self.tables[name].array.dtype, order="C")
        return make_constant(plan.constants[name], self.table)

    def _filled(self, values: NDArray[Any]) -> cl.Buffer:
        """Uploads through a queue, since a driver may defer a COPY_HOST_PTR upload until the first record."""
        memory = cl.Buffer(self._device.context, cl.mem_flags.READ_WRITE, values.nbytes)
        cl.enqueue_copy(self._queue, memory, values.reshape(-1))
        self._queue.finish()
        return memory

    def _zeros(self, nbytes: int) -> cl.Buffer:
        return self._filled(np.zeros(nbytes, np.uint8))
