"""Which stages read and write each buffer, and the order that this forces on them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from qmon.model.plan import Step


@dataclass(frozen=True, slots=True)
class Access:
    """How a stage uses a buffer. If the source does not show this, assume a possible write and no certain read."""

    may_write: bool = True
    surely_reads: bool = False  # before it writes
    is_declared: bool = False  # the kernel's declaration was found


@lru_cache(16)
def _without_comments(code: str) -> str:
    return re.sub(r"(?s)/\*.*?\*/|//[^\n]*", " ", code)


@lru_cache(256)
def kernel_accesses(code: str, kernel: str) -> tuple[Access, ...]:
    """The access of each argument, parsed from the source, because stages are ordered before anything is compiled."""
    found = re.findall(rf"(?s)\bvoid\s+{re.escape(kernel)}\s*\(([^(){{}}]*)\)\s*\{{(.*?)(?=\b_*kernel\b|\Z)",
                       _without_comments(code))  # fmt: skip
    if len(found) != 1 or "#" in found[0][0]:
        return ()
    declarations, body = found[0]
    accesses = []
    for declaration in declarations.split(","):
        pointee, star, rest = declaration.partition("*")
        read_only = bool(re.search(r"\b(const|_*constant)\b", pointee))
        name = "".join(re.findall(r"\w+", rest)[-1:])
        is_used = bool(name and re.search(rf"\b{name}\b", body))
        accesses.append(Access(not read_only, is_used and (read_only or _reads_first(name, body)), bool(star)))
    return tuple(accesses)


def _reads_first(name: str, body: str) -> bool:
    """Whether the first statement with that pointer takes a value from it, as `sum[i] += x` does."""
    statement = next(one for one in re.split(r"[;{}]", body) if re.search(rf"\b{name}\b", one))
    uses = re.findall(rf"(&\s*)?\b{name}\b\s*(\[[^\[\]]*\](?:\.\w+)?)?\s*(=(?!=))?", statement)
    return any(subscript and not address and not assigned for address, subscript, assigned in uses)


def accesses(step: Step, code: str) -> list[tuple[str, Access]]:
    """The names that a step is given, and what it does with each."""
    if step.kind != "kernel":
        return [(step.target, Access(step.kind == "upload", step.kind == "download", True))]
    if step.is_ready:  # it writes only its last arguments, and its state
        inputs = len(step.args) - step.outputs
        known: Sequence[Access] = [Access(at >= inputs, at < inputs) for at in range(len(step.args))]
    elif len(known := kernel_accesses(code, step.target)) != len(step.args):
        known = [Access()] * len(step.args)
    return [(arg, access) for arg, access in zip(step.args, known, strict=True) if isinstance(arg, str)]


def in_safe_order(steps: Sequence[Step], code: str, buffers: Collection[str], state: Collection[str]) -> list[Step]:
    """Of two steps that share a buffer, the later waits for the earlier, unless both only read it.

    State is also shared between chains: a chain's first user of it waits for the previous chain's last user.
    """
    uses: list[dict[str, bool]] = [{} for _ in steps]  # whether it may write, by buffer
    for step, used in zip(steps, uses, strict=True):
        for name, access in accesses(step, code):
            if name in buffers or name in state:
                used[name] = used.get(name, False) or access.may_write or name in state
    ordered: list[Step] = []
    ancestors: list[set[int]] = []
    for at, step in enumerate(steps):
        after = set(step.after)
        behind = after.union(*(ancestors[one] for one in after))
        for earlier in reversed(range(at)):
            shared = uses[at].keys() & uses[earlier].keys()
            if earlier not in behind and any(uses[at][name] or uses[earlier][name] for name in shared):
                after.add(earlier)
                behind |= {earlier, *ancestors[earlier]}
        users = [[one for one, used in enumerate(uses) if name in used] for name in uses[at] if name in state]
        follows = {those[-1] for those in users if those[0] == at}
        ancestors.append(behind)
        ordered.append(replace(step, after=tuple(sorted(after)), follows=tuple(sorted(follows))))
    return ordered


def read_before_written(steps: Sequence[Step], code: str, buffers: Collection[str]) -> dict[str, str]:
    """The buffers that are read before they are written, each with the name of the stage that reads it."""
    written: set[str] = set()
    found: dict[str, str] = {}
    for step in steps:
        used = [(name, access) for name, access in accesses(step, code) if name in buffers]
        for name, access in used:
            if access.surely_reads and name not in written:
                found.setdefault(name, step.name)
        written.update(name for name, access in used if access.may_write)
    return found
