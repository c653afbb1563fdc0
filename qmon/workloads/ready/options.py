"""The keys that belong to one ready stage, read as that stage asks for them."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from qmon.model.errors import suggest
from qmon.model.source_kinds import SourceInfo
from qmon.workloads.formula import Formula
from qmon.workloads.ready.samples import Samples
from qmon.workloads.ready.signal import Signal


class Options:
    """Each method raises ValueError with the rest of a sentence that begins with the stage's name."""

    def __init__(
        self,
        given: Mapping[str, Any],
        evaluate: Callable[[Formula], float],
        find: Callable[[str, bool], Signal | None],
        tables: Collection[str],
        source: SourceInfo,
        samples: Samples | None,
    ) -> None:
        """`samples` is the stage's input, if that is an upload."""
        self._given = given
        self._evaluate = evaluate
        self._find = find
        self._tables = tables
        self.source = source
        self.samples = samples
        self._asked: dict[str, None] = {}

    def has(self, key: str) -> bool:
        self._asked[key] = None
        return key in self._given

    def value(self, key: str, default: Any = None) -> Any:
        self._asked[key] = None
        if default is None and key not in self._given:
            raise ValueError(f"needs the key {key}. Add it.")
        return self._given.get(key, default)

    def evaluated(self, key: str, formula: Any) -> float:
        if not isinstance(formula, Formula):
            raise ValueError(f"has {key} = {str(formula)[:60]}. Give a number or a formula.")
        try:
            return self._evaluate(int(formula) if isinstance(formula, bool) else formula)
        except ValueError as error:
            raise ValueError(f"has a mistake in {key}: {error}") from None

    def number(self, key: str, default: float | None = None) -> float:
        return self.evaluated(key, self.value(key, default))

    def flag(self, key: str) -> bool:
        return bool(self.number(key, 0))

    def whole(self, key: str, least: int, most: int, default: int | None = None) -> int:
        value = self.number(key, default)
        if value != int(value) or not least <= value <= most:
            raise ValueError(f"has {key} = {value:g}. Give a whole number from {least:,} to {most:,}.")
        return int(value)

    def choice(self, key: str, names: Collection[str], default: str) -> str:
        if (name := str(self.value(key, default))) not in names:
            raise ValueError(f"has {key} = {name[:60]!r}. {suggest(name, names)}")
        return name

    def array(self, key: str, with_residual: bool = False) -> Signal | None:
        """The table or the array that the key names, if it does name one."""
        return self._find(name, with_residual) if isinstance(name := self.value(key), str) else None

    def table(self, key: str) -> Signal:
        name = str(self.value(key))
        if name not in self._tables or (table := self._find(name, False)) is None:
            raise ValueError(f"has {key} = {name[:60]!r}, which is not a table. {suggest(name, self._tables)}")
        if table.is_complex:
            raise ValueError(f"needs real values in the table {name}. Change its dtype.")
        return table

    def check_none_left(self) -> None:
        for key in sorted(self._given.keys() - self._asked.keys()):
            raise ValueError(f"has no key {key[:60]!r}. {suggest(key, self._asked)}")
