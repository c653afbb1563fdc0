"""Reading the layouts that earlier versions stored in window.ini."""

from PySide6.QtCore import QByteArray, QDataStream, QSettings

Tree = str | tuple["Tree", ...]  # a panel's name, or a direction or "tabs" followed by the parts

# The markers and the flag of `QMainWindow.saveState`.
_DOCKS, _WIDGET, _TABS = 0xFD, 0xFB, 0xFA
_FLOATING = 2
_DIRECTIONS = {1: "across", 2: "down"}
_DEFAULT_OF_VERSION_2: Tree = (
    "across",
    ("tabs", "tuning", "experiments", "tables"),
    ("down", "timeline", ("tabs", "advice", "events", "trends", "waits")),
    "data",
)
# The panels in the two halves of each of version 1's splitters.
_HALVES = {
    "page": (("tuning", "experiments", "tables", "advice"), ()),
    "sidebar": (("tuning", "experiments", "tables"), ("advice",)),
    "rows": (("timeline", "data"), ("trends", "events", "waits")),
    "top": (("timeline",), ("data",)),
    "bottom": (("trends",), ("events", "waits")),
}


def names_panel(state: QByteArray, name: str) -> bool:
    encoded = name.encode("utf-16-be")
    return state.contains(len(encoded).to_bytes(4, "big") + encoded)


def is_default_of_version_2(state: QByteArray) -> bool:
    """Whether every panel is where version 2 put it, whatever its size."""
    stream = QDataStream(state)
    stream.skipRawData(8)  # a marker and the version
    if stream.readUInt8() != _DOCKS or stream.readInt32() != 1:  # that layout fills one dock area
        return False
    stream.skipRawData(12)  # the area and its size
    return _read_group(stream) == _DEFAULT_OF_VERSION_2


def _read_group(stream: QDataStream) -> Tree:
    """Leaves out the later data panels that are tabs of the first, as they were by default."""
    is_tabbed = stream.readUInt8() == _TABS
    if is_tabbed:
        stream.skipRawData(4)  # the tab in front
    direction = _DIRECTIONS.get(stream.readUInt8(), "")
    parts: list[Tree] = []
    for _ in range(stream.readInt32()):
        if stream.status() != QDataStream.Status.Ok:
            return ""
        if stream.readUInt8() == _WIDGET:
            name = stream.readQString()
            parts.append("floating" if stream.readUInt8() & _FLOATING else name)
            stream.skipRawData(16)  # its place and size
        else:
            stream.skipRawData(16)
            parts.append(_read_group(stream))
    if is_tabbed and "data" in parts:
        parts = [part for part in parts if not (isinstance(part, str) and part.startswith("data "))]
    if len(parts) == 1:
        return parts[0]
    return ("tabs" if is_tabbed else direction, *parts)


def splitter_sizes(memory: QSettings) -> dict[str, list[int]]:
    """Version 1 had fixed panels between splitters. These are the two sizes of each splitter."""
    splitters = {}
    for name in _HALVES:
        if isinstance(state := memory.value(name), QByteArray):
            stream = QDataStream(state)
            marker, _, count, *sizes = (stream.readInt32() for _ in range(5))
            if (marker, count) == (0xFF, 2) and min(sizes) >= 0 and any(sizes):
                splitters[name] = sizes
    return splitters


def collapsed_panels(splitters: dict[str, list[int]]) -> set[str]:
    halves = (half for name, sizes in splitters.items() for half in zip(_HALVES[name], sizes, strict=True))
    return {panel for panels, size in halves if not size for panel in panels}
