"""The values that a run's tables have been given, from files or by a capture."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.arrays import Table
from qmon.model.errors import BadInput, suggest
from qmon.model.plan import Plan
from qmon.model.settings import Settings
from qmon.sources.interface.library_warnings import LibraryWarnings
from qmon.workloads.file import Workload

ReadArray = Callable[[str], NDArray[Any]]

_MAX_MEDIAN_GAIN = 50  # below the counts of any usable flat frame, even of 8 bits


def no_files(name: str) -> NDArray[Any]:
    raise BadInput(f"This engine was given no reader of array files, so it cannot read {name}.")


@dataclass(frozen=True, slots=True, eq=False)
class GivenTable:
    values: NDArray[Any]
    origin: str  # a description for the operator
    file: str | None = None
    is_set_aside: bool = False  # the running workload has no table that it fits, but a later one may
    notices: tuple[str, ...] = ()  # of what a library warned of in its file


GivenTables = dict[str, GivenTable]


def in_use(tables: GivenTables) -> GivenTables:
    return {name: table for name, table in tables.items() if not table.is_set_aside}


def captured(tables: GivenTables) -> list[str]:
    """The tables whose values are in no file."""
    return [name for name, table in tables.items() if table.file is None]


@dataclass(frozen=True, slots=True)
class Edit:
    """What a change asks for beyond its settings."""

    reload: bool = False  # read the workload's and the tables' files again
    reset: bool = False
    tables: dict[str, GivenTable | str | None] = field(default_factory=dict)  # values, a file, or the default
    is_awaited: bool = False  # a client waits for `Changed`, even if no setting differs
    is_quiet: bool = False  # no notice is given, as a scan would fill the log with them

    @property
    def is_only_reset(self) -> bool:
        return self.reset and not (self.reload or self.tables)

    def in_words(self) -> list[str]:
        words = ["the workload was reloaded"] * self.reload + ["the state was reset"] * self.reset
        for name, new in self.tables.items():
            origin = new.origin if isinstance(new, GivenTable) else Path(new).name if new else "its default"
            words.append(f"the table {name} is {origin}")
        return words


NO_EDIT = Edit()


def given_tables(
    workload: Workload, settings: Settings, running: GivenTables, edit: Edit, read_array: ReadArray
) -> GivenTables:
    """A file is read once, so that a change of queues cannot bring in other values. A capture lasts until replaced."""
    known, files = workload.spec.tables, dict(settings.table)
    inherited = {name for name, table in running.items() if table.file == files.get(name)} - edit.tables.keys()
    for name in sorted((files.keys() | edit.tables.keys()) - known.keys() - inherited):
        if name in files or name not in running:
            raise BadInput(f"{workload.path.name} has no table {name[:60]!r}. {suggest(name, known)}")
    given = {name: replace(running[name], is_set_aside=True) for name in sorted(inherited - known.keys())}
    for name in known:
        old, file = None if name in edit.tables else running.get(name), files.get(name)
        if isinstance(new := edit.tables.get(name), GivenTable):
            given[name] = new
        elif old is not None and old.file == file and (old.is_set_aside or not (file and edit.reload)):
            given[name] = old
        elif file:
            with LibraryWarnings().listening() as heard:
                values = read_array(file)
            given[name] = GivenTable(values, Path(file).name, file, notices=heard.notices(Path(file).name))
    return given


def fitted(
    tables: GivenTables, running: GivenTables, same_workload: bool, plan_with: Callable[[GivenTables], Plan]
) -> GivenTables:
    """The tables, with those that were given for another workload in use wherever they fit, and else set aside."""
    carried = [
        name
        for name, table in tables.items()
        if name in running and table.values is running[name].values and (table.is_set_aside or not same_workload)
    ]
    tables = tables | {name: replace(tables[name], is_set_aside=True) for name in carried}
    declared = [table.array.name for table in plan_with(tables).tables] if carried else []
    for name in (name for name in declared if name in carried):  # in order, since one's size may set the next one's
        trial = tables | {name: replace(tables[name], is_set_aside=False)}
        with suppress(BadInput):
            table_values(next(table for table in plan_with(trial).tables if table.array.name == name), trial[name])
            tables = trial
    return tables


def table_values(table: Table, given: GivenTable | None) -> NDArray[Any]:
    """The values in the table's shape, at their given precision. Raises BadInput if its type cannot hold them."""
    name, dtype, shape = table.array.name, np.dtype(table.array.dtype), table.array.shape
    if given is not None:
        values = given.values.reshape(shape)
    else:
        values = np.broadcast_to(np.arange(shape[-1]) if table.default == "index" else table.default, shape)
    wrong = f"The table {name} holds {dtype}, and {given.origin if given else 'its default'} has values that"
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise BadInput(f"{wrong} are complex. Give it real values.")
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    if not (np.array_equal(cast, values) if dtype.kind in "iu" else np.isfinite(cast).all()):
        fault = "do not fit" if dtype.kind in "iu" else "are NaN, infinite or too large"
        raise BadInput(f"{wrong} {fault}. Replace those values.")
    if table.is_flat_field and given and (median := float(np.median(values))) > _MAX_MEDIAN_GAIN:
        raise BadInput(
            f"The table {name} holds factors near 1, and {given.origin} has a median of {median:,.0f}, like a flat "
            "frame in counts. Load (flat - dark).mean() / (flat - dark) instead, or capture the table."
        )
    return values
