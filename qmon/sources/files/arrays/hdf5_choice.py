"""Which dataset of an HDF5 file holds the signal: the one asked for, the one that NeXus marks, or the only one."""

import re
from dataclasses import dataclass
from typing import Any

import h5py

from qmon.model.errors import BadInput
from qmon.sources.files.arrays.fields import numeric_fields
from qmon.sources.files.arrays.hdf5_files import Hdf5Files, Missing, Node
from qmon.sources.files.arrays.stored import as_text, choose_array_or_table, chosen, listing
from qmon.sources.files.sample_format import is_sample_type

_PART = re.compile(r"data_\d{6}")  # Dectris detectors link to each file of a series under such a name
_MATLAB_NUMBERS = re.compile(r"double|single|u?int\d+")
_USUAL_PLACE = re.compile(r"entry\w*/data|exchange")


@dataclass(frozen=True, slots=True)
class Choice:
    path: str
    parts: list[Node | Missing]  # one, or those of a series
    notices: tuple[str, ...] = ()


def _text(item: Any, attribute: str) -> str:
    return as_text(item.attrs.get(attribute))


def _is_group(found: Node | Missing | None) -> bool:
    return isinstance(found, Node) and isinstance(found.item, h5py.Group)


def _is_matlab_internal(dataset: h5py.Dataset) -> bool:
    """MATLAB stores text, objects, the shapes of empty arrays and the parts of sparse ones as numbers too."""
    if kind := _text(dataset, "MATLAB_class"):
        return not _MATLAB_NUMBERS.fullmatch(kind) or "MATLAB_empty" in dataset.attrs
    return dataset.name.endswith(("/data", "/ir", "/jc")) and "MATLAB_sparse" in dataset.parent.attrs


def _is_numeric(found: Node | Missing | None) -> bool:
    if not (isinstance(found, Node) and isinstance(found.item, h5py.Dataset) and found.item.shape):
        return False
    try:
        return is_sample_type(found.item.dtype) and not _is_matlab_internal(found.item)
    except TypeError:  # NumPy has no such type
        return False


def _table_size(found: Node | Missing) -> int:
    if not (isinstance(found, Node) and isinstance(found.item, h5py.Dataset) and found.item.shape):
        return 0
    try:
        return sum(numeric_fields(found.item.shape, found.item.dtype).values())
    except TypeError:  # NumPy has no such type
        return 0


def _signal(files: Hdf5Files, path: str, group: Node) -> Choice | None:
    """The dataset that a group marks as its signal, by current or older NeXus rules or by detector conventions."""
    members = {name: files.find(group, name) for name in group.item if isinstance(name, str)}
    marked = [_text(group.item, "signal")]
    marked += [name for name, one in members.items() if isinstance(one, Node) and _text(one.item, "signal") == "1"]
    series = [one for name, one in sorted(members.items()) if one and _PART.fullmatch(name)]
    if _text(group.item, "NX_class") == "NXdata" or _USUAL_PLACE.fullmatch(path):
        marked.append("data")
    for name in marked:
        if (found := members.get(name)) and (isinstance(found, Missing) or _is_numeric(found) or _table_size(found)):
            return Choice(f"{path}/{name}".lstrip("/"), [found])
    return Choice(path, series) if series and all(isinstance(x, Missing) or _is_numeric(x) for x in series) else None


def _default(files: Hdf5Files, root: Node) -> Choice | None:
    path, group = "", root
    for _ in range(8):
        name = _text(group.item, "default")
        if not name or not isinstance(found := files.find(group, name), Node) or not _is_group(found):
            break
        path, group = f"{path}/{name}".lstrip("/"), found
    return _signal(files, path, group) if path else None


def _identity(found: Node | Missing) -> Any:
    return found.item.id if isinstance(found, Node) else found.target


def choose_dataset(files: Hdf5Files, root: Node, wanted: str | None) -> Choice:
    name = root.file.path.name
    if wanted and (found := files.find(root, wanted)):
        if isinstance(found, Missing) or (isinstance(found.item, h5py.Dataset) and found.item.shape is not None):
            return Choice(wanted.strip("/"), [found])
        if _is_group(found) and (signal := _signal(files, wanted.strip("/"), found)):
            return signal
    everything = dict(files.walk(root))
    first_names = {_identity(one): path for path, one in reversed(everything.items())}
    numeric = {
        path: one
        for path, one in everything.items()
        if isinstance(one, Node) and _is_numeric(one) and first_names[_identity(one)] == path
    }
    sizes = {path: int(one.item.size) for path, one in numeric.items()}
    if not wanted:
        sizes = {path: size for path, size in sizes.items() if not numeric[path].item.is_scale} or sizes  # not axes
        groups = {"": root} | {
            path: one for path, one in everything.items() if isinstance(one, Node) and _is_group(one)
        }
        marked = {path: signal for path, group in groups.items() if (signal := _signal(files, path, group))}
        signals = [signal for path, signal in marked.items() if _text(groups[path].item, "NX_class") == "NXdata"]
        signals = [default] if (default := _default(files, root)) else signals or list(marked.values())
        if len(distinct := {_identity(one.parts[0]): one for one in reversed(signals)}) == 1:
            [signal] = distinct.values()
            parts = {_identity(part) for part in signal.parts}
            others = [path for path in sizes if sizes[path] > 1 and _identity(numeric[path]) not in parts]
            others.sort(key=lambda path: -sizes[path])
            return Choice(signal.path, signal.parts, chosen(name, signal.path, others, "dataset"))
        if distinct:
            raise BadInput(
                f"{name} marks {len(distinct)} datasets as signals. Choose with --source-options dataset=NAME from: "
                f"{listing(sorted(one.path for one in distinct.values()))}."
            )
        if missing := sorted({one.target for one in everything.values() if isinstance(one, Missing)}):
            raise BadInput(
                f"{name} links to {listing(missing)}, which cannot be opened. Put it beside {name}, or choose with "
                f"--source-options dataset=NAME from: {listing(sorted(sizes)) or 'nothing else'}."
            )
    tables = {
        path: size
        for path, one in everything.items()
        if (size := _table_size(one)) and first_names[_identity(one)] == path
    }
    path, notices = choose_array_or_table(name, sizes, tables, wanted, "dataset")
    return Choice(path, [everything[path]], notices)
