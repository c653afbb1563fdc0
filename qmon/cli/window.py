"""The commands that need Qt: `qmon gui`, `attach` and `open`, and the hidden one that draws pictures for the others."""

import json
import os
import sys
import time
from contextlib import ExitStack, closing, suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, NoReturn

import typer

from qmon.cli.options import Json
from qmon.cli.output import exit_after_run, interrupts, print_json, say
from qmon.cli.recordings import Buffers, Cycle, Period, parse_acquisition
from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.client.views.opening import open_trace
from qmon.ipc.pictures import PICTURE_SUFFIXES, Shot
from qmon.model.errors import BadInput, Failure, QmonError
from qmon.model.settings import Settings, choice, parse_as
from qmon.model.source_kinds import STANDARD_INPUT, names_a_file
from qmon.station.background import Launch
from qmon.station.link import local
from qmon.station.process import discard_spare
from qmon.storage.files import claim
from qmon.storage.presets import find_preset

Screenshot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Save the window as PNG, SVG or PDF when the run ends, and exit.")
]
Theme = Annotated[str | None, typer.Option(metavar="NAME", help="dark or light. Default: the last one used.")]
_FIRST_ANSWER_S = 15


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
        str | None,
        typer.Option(metavar="NAME", help="Start from a preset: single-buffer, double-buffer or overloaded."),
    ] = None,
    screenshot: Screenshot = None,
    theme: Theme = None,
    as_json: Json = False,
) -> None:
    """Open the window and start a run. Typing qmon alone does the same."""
    theme = _theme(theme)
    if preset:
        options = find_preset(preset).options
        settings = settings.with_options(
            {key: text for key, text in options.items() if key.replace("-", "_") not in given}
        )
    ends = (
        settings.duration
        or settings.records
        or (not settings.loop and (names_a_file(settings.source) or settings.source == STANDARD_INPUT))
    )
    if screenshot and not ends:
        raise BadInput("The screenshot is taken when the run ends, and this one would not. Add --duration.")
    _check_display(screenshot)
    others = [] if screenshot else _running_stations()
    # Plain `qmon` must not start a simulator on a device that a running station may be using.
    starts = not others or bool(given or preset or as_json or settings != Settings())
    with interrupts() as received, ExitStack() as stack:
        # The station loads its driver and builds its kernels while this process loads Qt.
        launch = stack.enter_context(closing(Launch(settings))) if starts else None
        discard_spare()
        app = _load_qt()
        window = app.make_window(settings, theme, remembers=not screenshot)
        stack.callback(window.controller.close)
        if launch:
            if not screenshot:
                app.timeline_first(window)
            window.controller.show(_await_first_answer(StationClient.launch_for(settings, launch)))
        if others:
            window.controller.tick()
            window.show_others(others, instead=not starts)
        window_error: QmonError | None = None
        try:
            if not app.run_window(window, received, screenshot):
                window_error = Failure("The window has lost its display.")
        except QmonError as error:  # from the screenshot, which must not hide how the run went
            window_error = error
    if window.controller.launched:
        _finish(window.controller.launched, as_json, window_error)


def _running_stations() -> list[str]:
    with suppress(Failure):  # a problem with the stations folder is reported when a station starts
        return local.names()
    return []


def _await_first_answer(station: StationClient) -> StationClient:
    """Waits for the station's first answer. A connection error is raised here, before any window opens."""
    end_s = time.monotonic() + _FIRST_ANSWER_S
    while station.state is None and time.monotonic() < end_s:
        station.pump(0.05)
        if station.state is None and (error := station.link.error):
            station.close()
            raise error
    return station


def _finish(watched: StationClient, as_json: bool, window_error: QmonError | None) -> NoReturn:
    summary, finished = watched.summary(), watched.history.finished
    if as_json:
        print_json(summary)
    for failure in summary["failures"]:
        say(failure["text"])
    if watched.running:
        say(f"{watched.address} keeps running. See it with qmon attach {watched.address}, and end it with qmon stop.")
    # A window that was showing something else has received only this station's summary.
    error = finished.error if finished else Failure(summary["error"]) if summary["error"] else None
    if error and window_error:
        say(str(window_error))
    exit_after_run(summary, error or window_error)


def attach(
    names: Annotated[list[str], typer.Argument(metavar="NAME", help="Stations from qmon list, or HOST:NAME over ssh.")],
    view_only: Annotated[bool, typer.Option("--view-only", help="Start with the controls locked.")] = False,
    screenshot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the window as PNG, SVG or PDF as it is now, and exit.")
    ] = None,
    theme: Theme = None,
) -> None:
    """Open a window on a running station, or the overview of several."""
    theme, addresses = _theme(theme), list(dict.fromkeys(map(Address.parse, names)))
    for address in addresses:
        if not address.host:
            local.connect(address.name).close()
    _check_display(screenshot)
    with interrupts() as received, ExitStack() as stack:
        # The view connects on a thread while this process loads Qt.
        first = stack.enter_context(closing(StationClient(addresses[0])))
        app = _load_qt()
        window = app.make_window(Settings(), theme, remembers=not screenshot)
        stack.callback(window.controller.close)
        window.view_only.setChecked(view_only)
        window.controller.show(_await_first_answer(first) if len(addresses) == 1 else first)
        if len(addresses) > 1:
            window.overview().show_only(addresses)
            window.show_page("Stations")
        app.run_window(window, received, screenshot, waits_for_end=False)


def open_files(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A recording, or another program's Chrome trace.")],
    second: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A second file, shown beside the first.")
    ] = None,
    screenshot: Screenshot = None,
    theme: Theme = None,
    period: Period = None,
    buffers: Buffers = None,
    cycle: Cycle = None,
) -> None:
    """Show a recording or another program's trace, and follow it if it is still growing."""
    theme = _theme(theme)
    acquisition = parse_acquisition(period, buffers)
    with interrupts() as received, closing(open_trace(file, acquisition, waits=bool(screenshot), cycle=cycle)) as trace:
        _check_display(screenshot)
        app = _load_qt()
        window = app.make_window(Settings(), theme, remembers=not screenshot)
        window.controller.watch(trace, file)
        if second:
            window.show_pair(file, second)
        app.run_window(window, received, screenshot)


def picture(trace: Path, shots: str) -> None:
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    _load_qt().draw_pictures(trace, [Shot(*shot) for shot in json.loads(shots)])
