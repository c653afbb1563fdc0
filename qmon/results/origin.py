"""What made a record's results."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.arrays import Table
from qmon.model.messages import Setup
from qmon.results.sink import Provenance


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """The settings, workload and tables that were in force for some records."""

    setup: Setup
    provenance: Provenance

    @property
    def code(self) -> str:
        """The text of the workload's own kernels, and then that of each host stage's file, under its name."""
        plan = self.setup.plan
        files = {stage.file: stage.code for stage in plan.host_stages}
        return plan.code + "".join(f"# {PurePath(file).name}\n{text}\n" for file, text in files.items())

    def table_values(self, table: Table) -> NDArray[Any]:
        shape = table.array.shape
        if given := self.provenance.tables.get(table.array.name):
            return given.values.reshape(shape)
        if table.default == "index":
            return np.broadcast_to(np.arange(shape[-1]), shape)
        return np.broadcast_to(table.default, shape)

    @property
    def table_origins(self) -> dict[str, str]:
        return {name: given.origin for name, given in self.provenance.tables.items()}

    def has_same_table(self, other: "Origin", name: str) -> bool:
        return self.provenance.tables.get(name) is other.provenance.tables.get(name)

    def has_same_workload(self, other: "Origin") -> bool:
        return (self.provenance.workload, self.code) == (other.provenance.workload, other.code)

    def processes_like(self, other: "Origin") -> bool:
        """Whether the two differ only in how the work is scheduled."""
        mine = self.setup
        theirs = other.setup
        return (
            self.has_same_workload(other)
            and (mine.plan.results, mine.settings.param) == (theirs.plan.results, theirs.settings.param)
            and all(self.has_same_table(other, table.array.name) for table in mine.plan.tables)
        )
