"""The entries of a run's event log."""

from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Literal

from qmon.model.arrays import shape_text
from qmon.model.endings import ending_text
from qmon.model.messages import Finished, Setup
from qmon.model.notices import NoticeKind
from qmon.model.settings import OPTIONS

EntryKind = Literal["start", "change", "refused", "notice", "note", "upstream", "end", "error"]


@dataclass(frozen=True, slots=True)
class Difference:
    """One thing that a change of settings changed."""

    subject: str  # an option's key, or `ring` or `intake`
    before: str
    after: str
    table: str = ""  # its name, where the subject is `table`
    labels: tuple[tuple[str, str], ...] = ()  # of the workload's parameters by name, where the subject is `param`

    def __str__(self) -> str:
        return " ".join(filter(None, (self.subject, self.table, self.before, "→", self.after)))


@dataclass(slots=True)
class Entry:
    """One line of the log."""

    time_ns: int
    kind: EntryKind
    text: str  # as exports have it
    shown: str = ""  # as the window has it, where that differs
    notice: NoticeKind | None = None
    changes: tuple[Difference, ...] = ()


def ending_entry(time_ns: int, finished: Finished) -> Entry:
    if finished.error:
        return Entry(time_ns, "error", str(finished.error))
    return Entry(time_ns, "end", f"Ended: {finished.ended}.", f"Ended: {ending_text(finished.ended)}.")


def refusal_entry(time_ns: int, reason: str) -> Entry:
    return Entry(time_ns, "refused", f"Change refused. {reason}", f"Change refused: {reason}")


def change_entry(time_ns: int, before: Setup, after: Setup) -> Entry:
    changes = tuple(_differences(before, after))
    shapes = [
        f"{array.name} gives {shape_text(array.shape)} {array.dtype} for each record"
        for old, new in zip(before.plan.host_stages, after.plan.host_stages, strict=False)
        if (array := new.result) and array != old.result
    ]
    text = ", ".join(map(str, changes)) or ", ".join(shapes) or f"Reloaded {after.plan.name}."
    return Entry(time_ns, "change", text, changes=changes)


def _differences(before: Setup, after: Setup) -> list[Difference]:
    old = before.resolved
    new = after.resolved
    names = new.differences(old)
    found = []
    for name in names:
        change = Difference(OPTIONS[name].key, old.text(name) or "default", new.text(name))
        if name == "param":
            parameters = before.plan.parameters | after.plan.parameters
            change = replace(change, labels=tuple((key, one.label) for key, one in parameters.items() if one.label))
        if name != "table":
            found.append(change)
    for table in sorted({table for table, _ in {*old.table} ^ {*new.table}}):
        old_file, new_file = (PurePath(dict(one.table).get(table, "no file")).name for one in (old, new))
        found.append(Difference("table", old_file, new_file, table))
    if "buffers" not in names and before.buffers != after.buffers:
        found.append(Difference("ring", f"{before.buffers:,}", f"{after.buffers:,} buffers"))
    if not found and before.intake_records != after.intake_records:
        found.append(Difference("intake", f"{before.intake_records:,}", f"{after.intake_records:,} records"))
    return found
