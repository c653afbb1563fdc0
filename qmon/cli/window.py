"""The commands that need Qt: `qmon gui`, `qmon open`, and the hidden one that draws pictures for the others."""

import os
import sys
from contextlib import ExitStack, closing
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from qmon.analysis.summary import lost_anything
from qmon.cli.options import Json
from qmon.cli.output import interrupts, print_json
from qmon.cli.run import LOST_DATA
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import ListDevices
from qmon.model.settings import Settings, choice, parse_as
from qmon.model.source import names_a_file
from qmon.station.engines import start_engine
from qmon.station.export.pictures import PICTURE_SUFFIXES
from qmon.station.session import Session
from qmon.station.views.opening import open_trace
from qmon.storage.files import claim
from qmon.storage.presets import find_preset

Screenshot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Save the window as PNG, SVG or PDF when the run ends, and exit.")
]
Theme = Annotated[str | None, typer.Option(metavar="NAME", help="dark or light. Default: the last one used.")]


def _check_display(screenshot: Path | None) -> None:
    if screenshot:
        claim(str(screenshot), force=True)
        if screenshot.suffix.lower() not in PICTURE_SUFFIXES:
            raise BadInput(f"qmon cannot draw into {screenshot.name}. End the name with .png, .svg or .pdf.")
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        if not screenshot:
            raise Failure("There is no display to open a window on. Set DISPLAY, or use qmon run, which needs none.")
        os.environ["QT_QPA_PLATFORM"] = "offscreen"


def _load_qt() -> ModuleType:
    os.environ["PYQTGRAPH_QT_LIB"] = "PySide6"
    try:
        return import_module("qmon.gui.app")
    except ImportError as error:
        raise Failure(f"Qt cannot be loaded: {error}. Run packaging/launch.py to install what is missing.") from None


def _theme(name: str | None) -> str | None:
    return name and parse_as(choice("dark", "light"), "theme", name)


def gui(
    settings: Settings,
    given: set[str],
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Start from single-buffer, double-buffer or overloaded.")
    ] = None,
    screenshot: Screenshot = None,
    theme: Theme = None,
    as_json: Json = False,
) -> None:
    """Open the window and start. This is what plain `qmon` does."""
    theme = _theme(theme)
    if preset:
        options = find_preset(preset).options
        settings = settings.with_options(
            {key: text for key, text in options.items() if key.replace("-", "_") not in given}
        )
    ends = (
        settings.duration
        or settings.records
        or (not settings.loop and (names_a_file(settings.source) or settings.source == "-"))
    )
    if screenshot and not ends:
        raise BadInput("The screenshot is taken when the run ends, and this one would not. Add --duration.")
    _check_display(screenshot)
    with interrupts() as received, ExitStack() as stack:
        # The engine loads its driver and builds its kernels while this process loads Qt.
        engine = stack.enter_context(closing(start_engine(settings.engine)))
        engine.send(ListDevices())
        session = stack.enter_context(closing(Session(settings, engine)))
        app = _load_qt()
        window = app.make_window(settings, theme, remembers=not screenshot)
        window.controller.watch(session)
        app.run_window(window, lambda: bool(received), screenshot)
    watched = window.controller.watched
    summary, finished = watched.summary(), watched.history.finished
    if finished and finished.error:
        raise finished.error
    if as_json:
        print_json(summary)
    raise typer.Exit(LOST_DATA if isinstance(watched, Session) and lost_anything(summary) else 0)


def open_files(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A recording, or another program's Chrome trace.")],
    second: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Another, to lay beside it.")] = None,
    screenshot: Screenshot = None,
    theme: Theme = None,
) -> None:
    """Show a recording or another program's trace, and follow it if it is still growing."""
    theme = _theme(theme)
    with interrupts() as received, closing(open_trace(file)) as trace:
        _check_display(screenshot)
        app = _load_qt()
        window = app.make_window(Settings(), theme, remembers=not screenshot)
        window.controller.watch(trace, file)
        if second:
            window.show_pair(file, second)
        app.run_window(window, lambda: bool(received), screenshot)


def picture(
    trace: Path, path: Path, view: str = "timeline", start_ns: int | None = None, end_ns: int | None = None
) -> None:
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    _load_qt().draw_picture(trace, path, view, None if start_ns is None or end_ns is None else (start_ns, end_ns))
