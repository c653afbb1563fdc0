"""`qmon save`."""

from contextlib import closing
from typing import Annotated, Any

import typer

from qmon.analysis.summary import LOST_DATA
from qmon.analysis.verdict import save_text
from qmon.cli.options import Json
from qmon.cli.output import interrupts, print_json, print_rows, say
from qmon.cli.stations import Name, await_start
from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.model.errors import BadInput, Failure
from qmon.model.results.saving import StartSaving, StopSaving, save_request
from qmon.model.settings import OPTIONS
from qmon.model.summary import SaveSummary
from qmon.model.units import counted, format_ns


def _flag(name: str, help: str = "") -> Any:
    option = OPTIONS[name]
    return typer.Option(f"--{option.key}", metavar=option.kind.placeholder, help=help or option.help)


def _find(station: StationClient, key: str) -> SaveSummary | None:
    return next((one for one in station.summary()["saves"] if one["key"] == key), None)


def _await_end(station: StationClient, key: str) -> None:
    """Ctrl-C stops the save, and leaves the run alone."""

    def has_ended() -> bool:
        found = _find(station, key)
        return found is None or found["closed"] or not station.running

    with interrupts() as received:
        station.wait_until(lambda: has_ended() or received)
    if not has_ended():
        station.call(StopSaving(key))


def _report(station: StationClient, key: str, as_json: bool, first_record: int | None = None) -> None:
    found = _find(station, key)
    if found is None or not (found["closed"] or station.running):
        raise Failure("The run ended without closing the file. It holds what was written until then.")
    if as_json:
        print_json({**found, "first_record": first_record})
    else:
        print_rows([("Saved" if found["closed"] else "Saving", save_text(found, found["closed"]))])
    if found["skipped"]:
        say(f"Saving skipped {counted(found['skipped'], 'record')}. {found['why_skipped'] or ''}".strip())
    if found["missing"]:
        say(f"The file lacks {counted(found['missing'], 'record')} that the run lost.")
    if found["error"]:
        say(found["error"])
        raise typer.Exit(Failure.exit_status)
    if found["skipped"] or found["missing"]:
        raise typer.Exit(LOST_DATA)


def _stop(station: StationClient, as_json: bool) -> None:
    for one in station.summary()["saves"]:
        if not (one["closed"] or one["is_output"] or one["is_snapshot"]):
            station.call(StopSaving(one["key"]))
            _report(station, one["key"], as_json)
            return
    raise BadInput(f"{station.address} has no save to stop. Its output, if it has one, ends with the run.")


def _start(station: StationClient, request: StartSaving, waits: bool, as_json: bool) -> None:
    await_start(station, "request")
    first_record = station.call(request).first_record
    if waits and (found := _find(station, request.key)):
        if found["disk_full_in_s"] is not None and not found["fits"]:
            time = format_ns(found["disk_full_in_s"] * 1e9)
            say(f"The save will not fit. The disk at {found['disk']} will be full in {time}.")
        _await_end(station, request.key)
    _report(station, request.key, as_json, first_record)


def save(
    name: Name,
    file: Annotated[
        str | None,
        typer.Argument(metavar="FILE", help="On the station's computer. Its suffix chooses the format, as for output."),
    ] = None,
    records: Annotated[str | None, _flag("records", "Save this many records, and wait for them.")] = None,
    duration: Annotated[str | None, _flag("duration", "Save for this long, and wait until then.")] = None,
    arrays: Annotated[str | None, _flag("arrays")] = None,
    keep: Annotated[str | None, _flag("keep")] = None,
    keep_before: Annotated[str | None, _flag("keep_before")] = None,
    keep_after: Annotated[str | None, _flag("keep_after")] = None,
    keep_memory: Annotated[str | None, _flag("keep_memory")] = None,
    split: Annotated[str | None, _flag("split")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that already exist.")] = False,
    stop: Annotated[bool, typer.Option("--stop", help="End the save in progress, and wait for its files.")] = False,
    as_json: Json = False,
) -> None:
    """Save a station's results from now on. With no limit, it returns at once, and saving goes on until --stop."""
    given = {
        "records": records,
        "duration": duration,
        "arrays": arrays,
        "keep": keep,
        "keep_before": keep_before,
        "keep_after": keep_after,
        "keep_memory": keep_memory,
        "split": split,
        "force": "true" if force else None,
    }
    texts = {key: text for key, text in given.items() if text is not None}
    if stop == (file is not None) or (stop and texts):
        raise BadInput("Give either a file to save to, with its options, or --stop alone.")
    address = Address.parse(name)
    request = None if file is None else save_request(file, texts, is_local=not address.host)
    with closing(StationClient.connect(address, "summary")) as station:
        if request is None:
            _stop(station, as_json)
        else:
            _start(station, request, records is not None or duration is not None, as_json)
